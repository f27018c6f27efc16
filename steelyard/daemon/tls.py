"""TLS settings that every connection of a daemon shares."""

import ssl


def as_lenient_as_go(context: ssl.SSLContext) -> ssl.SSLContext:
    """Accepts certificates with no key identifiers, as older clusters have. Python 3.13 won't."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
