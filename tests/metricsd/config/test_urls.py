import pytest

from metricsd.config.urls import is_within

ALLOWED = ["https://store.example/team/a", "http://[::1]:9090/", "not a URL"]


@pytest.mark.parametrize(
    "url",
    [
        "https://store.example/team/a",
        "https://STORE.example:443/team/a/",
        "https://store.example/team/a/select/0:1/prometheus",
        "http://[::1]:9090",
        "http://[::1]:9090/any",
    ],
)
def test_within(url):
    assert is_within(url, ALLOWED)


@pytest.mark.parametrize(
    "url",
    [
        "http://store.example/team/a",
        "https://store.example:8443/team/a",
        "https://store.example.other.example/team/a",
        "https://store.example@other.example/team/a",
        "https://store.example\\.other.example/team/a",
        "https://store.exam\tple/team/a",
        "https://store.example/team",
        "https://store.example/team/ab",
        "https://store.example/TEAM/a",
        "https://store.example/team/a/../b",
        "https://store.example/team/a/%2e%2e/b",
        "https://store.example/team/a/..;/b",
        "https://store.example/team/a/x%2f..%2f..%2fb",
        "https://store.example/team/a/x?",
        "https://store.example:99999/team/a",
        "not a URL",
    ],
)
def test_outside(url):
    assert not is_within(url, ALLOWED)
