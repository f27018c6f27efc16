"""The dates in certificate files. TLS libraries check only the other side's."""

import ssl
import time
from pathlib import Path


def check_dates(ca_file: Path | None, cert_file: Path | None) -> None:
    """Raises OSError unless the certificate, and at least one of the CAs, is valid now."""
    if cert_file and (problem := _problem(*_dates_of_first(cert_file))):
        raise OSError(f"the certificate in {cert_file} {problem}")
    problems = [_problem(*dates) for dates in _dates_of_cas(ca_file)] if ca_file else []
    if problems and all(problems):
        raise OSError(f"the CA in {ca_file} {problems[0]}")


def _dates_of_first(file: Path) -> tuple[float, float]:
    from cryptography import x509  # 18 MB, which a daemon without TLS need not hold

    try:
        certificate = x509.load_pem_x509_certificate(file.read_bytes())
    except ValueError:
        raise OSError(f"{file} does not hold a well-formed PEM certificate") from None
    return certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()


def _dates_of_cas(file: Path) -> list[tuple[float, float]]:
    # `ssl` tells the dates of CAs only. `cryptography` objects to some that systems trust.
    try:
        found = ssl.create_default_context(cafile=file).get_ca_certs()
    except OSError as error:
        raise OSError(f"{file}: {error}") from None
    seconds = ssl.cert_time_to_seconds
    return [(seconds(str(ca["notBefore"])), seconds(str(ca["notAfter"]))) for ca in found]


def _problem(start: float, end: float) -> str | None:
    now = time.time()
    if now > end:
        return f"expired at {_spelt(end)}"
    return f"is not valid until {_spelt(start)}" if now < start else None


def _spelt(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))
