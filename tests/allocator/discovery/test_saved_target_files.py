"""Target files as people and their tools really save them."""

import contextlib
import re

import pytest

from allocator.config.discovery import FileSdConfig
from allocator.discovery.file_watcher import FileWatcher
from allocator.discovery.files import FileSource
from allocator.discovery.shared_lists import SharedLists

LABELS = {"town": "Zürich", "version": "1.10", "canary": "true", "note": ""}
JSON = """[
  {"targets": ["a:1"],
   "labels": {"town": "Zürich", "version": "1.10", "canary": "true", "note": ""}}
]
"""
YAML = """- targets: ["a:1"]
  labels:
    town: "Zürich"
    version: "1.10"
    canary: "true"
    note: ""
"""


def unquoted(text):
    return text.replace('"1.10"', "1.10").replace('"true"', "true").replace('""', "null")


SAVED = {
    "crlf.json": JSON.replace("\n", "\r\n"),
    "bom.json": "\ufeff" + JSON,
    "tabs.json": JSON.replace(" ", "\t"),
    "escaped.json": JSON.replace("ü", "\\u00fc"),
    "unquoted.json": unquoted(JSON),
    "capitals.JSON": JSON.replace("targets", "Targets").replace("labels", "Labels"),
    "crlf.yaml": YAML.replace("\n", "\r\n"),
    "bom.yaml": "\ufeff" + YAML,
    "utf-16.yaml": YAML.encode("utf-16"),
    "single-quotes.yaml": YAML.replace('"', "'"),
    "unquoted.yaml": unquoted(YAML).replace('"', ""),
    "documents.yml": f"---\n---\n{YAML}...\n# the end",
    "json.yaml": JSON,
}
REFUSED = {
    "empty.json": ("\n", "it is empty"),
    "comma.json": (JSON.replace("}}", "}},"), "trailing comma in array (byte"),
    "latin-1.json": (JSON.encode("latin-1"), "group 0: Invalid UTF-8"),
    "nested.json": (JSON.replace('"true"', "[1]"), "group 0: the label 'canary' must be a string"),
    "typo.json": (
        JSON.replace("labels", "lables"),
        "group 0: Object contains unknown field `lables",
    ),
    "latin-1.yaml": (YAML.encode("latin-1"), "line 3: not valid text"),
    "tabs.yaml": (YAML.replace("    ", "\t"), "line 3 holds a tab"),
    "pasted.yaml": (YAML.replace("    ", "\xa0" * 4), "line 3"),
}


@pytest.fixture
def read(tmp_path):
    async def read(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = FileSource(FileSdConfig(files=[name]), tmp_path, FileWatcher(), SharedLists())
        async with contextlib.aclosing(source.updates()) as updates:
            found = (await anext(updates))[str(path)]
        if isinstance(found, ValueError):
            raise found
        return [{k: v for k, v in labels.items() if k != "__meta_filepath"} for labels in found]

    return read


@pytest.mark.parametrize("name", SAVED)
async def test_it_means_the_same(read, name):
    assert await read(name, SAVED[name]) == [{"__address__": "a:1", **LABELS}]


@pytest.mark.parametrize(("name", "content"), [("go.json", "null\n"), ("emptied.yaml", "# none\n")])
async def test_it_lists_nothing_as_in_prometheus(read, name, content):
    assert await read(name, content) == []


@pytest.mark.parametrize("name", REFUSED)
async def test_a_refusal_names_the_place_and_the_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(ValueError, match=re.escape(cause)):
        await read(name, content)
