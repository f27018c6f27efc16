"""Certificates and a token on disk, and the settings that name them on each side."""

import secrets

import trustme

SERVER_NAME = "daemon.test"


def key_pairs(folder, name="127.0.0.1"):
    """A new CA's file, then a server's and a client's, each with its key beside its certificate."""
    folder.mkdir(exist_ok=True)
    authority = trustme.CA()
    ca, *pairs = (folder / f"{role}.pem" for role in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    for path in pairs:
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
    return ca, *pairs


class Credentials:
    """A CA of its own, a server's and a client's certificate from it, and a token."""

    def __init__(self, folder):
        folder.mkdir()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for role, name in ("server", SERVER_NAME), ("client", "client.test"):
            issued = authority.issue_cert(name)
            issued.cert_chain_pems[0].write_to_path(folder / f"{role}.pem")
            issued.private_key_pem.write_to_path(folder / f"{role}.key")
        (folder / "token").write_text(secrets.token_hex() + "\r\n")
        self.folder = folder

    def server_flags(self, *kinds):
        """Each kind is mtls or token."""
        return [f"--grpc-{name}-file={path}" for name, path in self._files("server", kinds)]

    def client(self, *kinds):
        """A client's settings, by the names that Endpoint, nova.conf and allocator.yaml use."""
        files = {f"{name}_file": str(path) for name, path in self._files("client", kinds)}
        return files | ({"server_name": SERVER_NAME} if "mtls" in kinds else {})

    def client_flags(self, *kinds):
        return [f"--{key.replace('_', '-')}={value}" for key, value in self.client(*kinds).items()]

    def _files(self, role, kinds):
        files = {
            "mtls": {"ca": "ca.pem", "cert": f"{role}.pem", "key": f"{role}.key"},
            "token": {"token": "token"},
        }
        return [(name, self.folder / file) for k in kinds for name, file in files[k].items()]
