"""TLS settings that every connection of a daemon shares."""

import ssl


def as_lenient_as_go(context: ssl.SSLContext) -> ssl.SSLContext:
    # Older clusters have certificates with no key identifiers, which Python 3.13 refuses.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # A CA file may hold only an intermediate, which Python before 3.13 does not trust.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
