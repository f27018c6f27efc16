"""The reader of guides notices when a page and its test part ways."""

import os

import pytest

from tests.support.pages import Reader, is_shown


@pytest.fixture
def reader_of(servers, tmp_path):
    def reader_of(text):
        (tmp_path / "page.md").write_text(text)
        return Reader(tmp_path / "page.md", servers, os.environ)

    return reader_of


@pytest.mark.parametrize(
    "page",
    [
        "```sh\necho new\ntrue\n```\n",
        "```sh\ntrue\necho new\n```\n",
        "```sh\ntrue\n```\n\n1. Then:\n\n   ```sh\n   echo new\n   ```\n",
    ],
)
def test_a_command_that_the_test_does_not_know_fails_it(reader_of, page):
    def follow():
        reader = reader_of(page)
        reader.run("true")
        reader.finish()

    with pytest.raises(AssertionError, match="echo new"):
        follow()


@pytest.mark.parametrize("language", ["", "bash", "console"])
def test_a_command_cannot_hide_in_another_kind_of_block(reader_of, language):
    with pytest.raises(AssertionError, match="sh blocks"):
        reader_of(f"```{language}\necho new\n```\n")


def test_a_command_that_fails_fails_the_test(reader_of):
    with pytest.raises(AssertionError, match="gave 3"):
        reader_of("```sh\nexit 3\n```\n").run("exit")


def test_an_address_becomes_the_same_free_port_each_time(reader_of):
    reader = reader_of("```sh\necho 127.0.0.1:9090 \\\n  127.0.0.1:9090 db.example.org:9090\n```\n")
    first, again, other = reader.run("echo").split()
    assert first == again != other
    assert not {first, other} & {"127.0.0.1:9090", "db.example.org:9090"}


def test_each_line_that_is_shown_must_be_printed():
    printed = "c0    3,000  ███  active\nc1    2,000  ██   active\n"
    assert is_shown("c0 3,000 … active\n…\n", printed)
    assert not is_shown("c0 3,000 … active\nc1 3,000 … active\n", printed)
    assert not is_shown("c0 3,000\n", printed)
