"""The HTTP that queries and token requests have in common."""

import ssl
import time
import weakref
from pathlib import Path
from typing import Any

import requests
import urllib3

from steelyard.daemon.tls import as_lenient_as_go

NETWORK_ERRORS = (OSError, urllib3.exceptions.HTTPError)


class QueryError(Exception):
    """Says why a query has no result. It never holds a secret."""


class _PrivateCaAdapter(requests.adapters.HTTPAdapter):
    def init_poolmanager(self, *sizes: Any, **options: Any) -> None:
        context = as_lenient_as_go(urllib3.util.create_urllib3_context())
        super().init_poolmanager(*sizes, ssl_context=context, **options)


class _ContextAdapter(requests.adapters.HTTPAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *sizes: Any, **options: Any) -> None:
        super().init_poolmanager(*sizes, ssl_context=self._context, **options)

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The context verifies. The library would add the public CAs to it."""


_contexts = weakref.WeakKeyDictionary[requests.PreparedRequest, ssl.SSLContext]()


def with_tls(
    request: requests.PreparedRequest, context: ssl.SSLContext | None
) -> requests.PreparedRequest:
    """Has a Session send `request` with certificates in memory. The library takes only files."""
    if context:
        _contexts[request] = context
    return request


class Session(requests.Session):
    """Speaks only to the server that it is given, and bounds the reply's size and time."""

    def __init__(self, ca_file: Path | None) -> None:
        self._has_private_ca = ca_file is not None
        super().__init__()
        # Ignore .netrc and proxy variables, which would change the credentials or the server.
        self.trust_env = False
        if ca_file:
            self.verify = str(ca_file)

    def mount(self, prefix: str | bytes, adapter: requests.adapters.BaseAdapter) -> None:
        super().mount(prefix, _PrivateCaAdapter() if self._has_private_ca else adapter)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if context := _contexts.get(request):
            self.adapters.clear()
            super().mount("", _ContextAdapter(context))
        return super().send(request, **options)

    def fetch(
        self, *, timeout: float, most_bytes: int, **options: Any
    ) -> tuple[requests.Response, bytearray]:
        """The response and its body. Raises QueryError, or one of NETWORK_ERRORS."""
        deadline = time.monotonic() + timeout
        with super().request(
            timeout=timeout, stream=True, allow_redirects=False, **options
        ) as response:
            body = bytearray()
            while chunk := response.raw.read1(2**20, decode_content=True):
                body += chunk
                if len(body) > most_bytes:
                    raise QueryError(f"the reply is over the limit of {most_bytes >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
        return response, body


def root_cause(error: BaseException) -> BaseException:
    """The innermost exception. requests and urllib3 wrap "Connection refused" three times."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
