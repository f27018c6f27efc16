"""Words a failed HTTP request without giving away a secret."""

import aiohttp


def describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return type(error).__name__  # their text quotes the whole URL
    return str(error) or type(error).__name__
