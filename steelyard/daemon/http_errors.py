"""Describes a failed HTTP request without its URL, which may hold a secret."""

import os
import socket
import ssl

import aiohttp

_QUOTE_THE_URL = aiohttp.ClientResponseError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError


def describe(error: Exception) -> str:
    if isinstance(error, _QUOTE_THE_URL):
        return type(error).__name__
    if isinstance(error, aiohttp.ConnectionTimeoutError):  # which quotes it too
        return "no connection in time"
    if isinstance(error, aiohttp.ClientConnectorError):  # whose text holds a Python object's repr
        return f"no connection to {error.host}:{error.port}: {_cause(error)}"
    return str(error) or type(error).__name__


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    cause = error.os_error
    # asyncio words every errno as "Connect call failed". TLS and DNS have numbers of their own.
    is_errno = not isinstance(cause, ssl.SSLError | socket.gaierror)
    if is_errno and cause.errno:
        return os.strerror(cause.errno)
    return cause.strerror or str(cause) or type(cause).__name__
