"""Describes a failed HTTP request without its URL, which may hold a secret."""

import aiohttp

_QUOTE_THE_URL = aiohttp.ClientResponseError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError


def describe(error: Exception) -> str:
    if isinstance(error, _QUOTE_THE_URL):
        return type(error).__name__
    return str(error) or type(error).__name__
