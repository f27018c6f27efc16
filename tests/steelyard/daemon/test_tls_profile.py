import contextlib
import ssl

import pytest
import trustme

from steelyard.daemon.tls_profile import _SUITES, TlsProfile

AES_128 = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
CHACHA = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"
TLS12, TLS13 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


def handshake(profile, newest=TLS13, ciphers="ALL", curve=None):
    """The suite that a client with these limits gets, or None if it is refused."""
    authority = trustme.CA()
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("a.test").configure_cert(server)
    profile.apply_to(server)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(client)
    client.maximum_version = newest
    client.set_ciphers(ciphers)
    if curve:
        client.set_ecdh_curve(curve)

    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="a.test"), server.wrap_bio(up, down, True)
    try:
        for end in ends * 4:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError:
        return None
    return ends[0].cipher()[0]


@pytest.mark.parametrize(
    "profile",
    [
        TlsProfile(min_version="VersionTLS13"),
        TlsProfile(cipher_suites=["TLS_AES_128_GCM_SHA256"]),
        TlsProfile(cipher_suites=["TLS_RSA_WITH_RC4_128_SHA"]),
    ],
)
def test_a_profile_that_leaves_nothing_of_tls_1_2_refuses_it(profile):
    assert handshake(TlsProfile(), TLS12)
    assert handshake(profile, TLS12) is None
    assert handshake(profile, TLS13)


def test_only_the_listed_suites_are_offered():
    profile = TlsProfile(cipher_suites=[AES_128, CHACHA])
    assert handshake(profile, TLS12, "AES128") == "ECDHE-ECDSA-AES128-GCM-SHA256"
    assert handshake(profile, TLS12, "CHACHA20") == "ECDHE-ECDSA-CHACHA20-POLY1305"
    assert handshake(profile, TLS12, "AES256") is None


def test_no_curve_outside_the_list_is_offered():
    profile = TlsProfile(curve_preferences=[4588, 24])
    assert handshake(profile, curve="secp384r1")
    assert handshake(profile, curve="prime256v1") is None


def test_openssl_knows_each_suite_by_the_name_that_we_give_it():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ALL")
    assert set(filter(None, _SUITES.values())) <= {each["name"] for each in context.get_ciphers()}
