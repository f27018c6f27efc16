"""A JSON list of groups gives the same targets, or the same error, wherever its blocks end."""

import codecs
import json
import os

import pytest

from allocator.discovery import files
from allocator.discovery.groups import from_json

LOOKALIKES = ['},{"targets":["x"]}', '"},{"labels"', "},{", "\\", "é"]
GROUPS = [
    {"targets": [f"host-{n}:80"], "labels": {"note": note, "targets": "},{"}}
    for n, note in enumerate(LOOKALIKES)
]
TEXT = json.dumps(GROUPS).encode()


def in_blocks(text, size):
    return list(from_json((text[i : i + size] for i in range(0, len(text), size)), {}))


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        json.dumps(GROUPS, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode(),
        codecs.BOM_UTF8 + json.dumps(GROUPS, indent=2).replace("\n", "\r\n").encode(),
    ],
    ids=["plain", "compact", "saved on Windows"],
)
def test_every_block_size_gives_the_same_targets(text):
    expected = [group["labels"] | {"__address__": group["targets"][0]} for group in GROUPS]
    for size in range(1, len(text) + 1):
        assert in_blocks(text, size) == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (TEXT.replace(b'"host-3:80"', b"3"), "group 3: Expected `str`"),
        (TEXT.replace(b'"host-3:80"', b"?"), rf"\(byte {TEXT.index(b'host-3') - 1}\)"),
        (TEXT[:-1], "truncated"),
        (TEXT + TEXT, "trailing characters"),
        (b'{"groups": %b}' % TEXT, "Expected `array"),
    ],
    ids=["wrong type", "not JSON", "cut off", "written twice", "not a list"],
)
def test_every_block_size_gives_the_same_error(text, error):
    for size in range(1, len(text) + 1):
        with pytest.raises(ValueError, match=error):
            in_blocks(text, size)


def test_a_file_may_be_replaced_while_it_is_read_but_not_overwritten(tmp_path):
    path, draft = tmp_path / "targets.json", tmp_path / "draft"
    path.write_text(json.dumps(GROUPS * 2000))

    def begin_reading():
        found = files._read(path)
        next(found)
        return found

    found = begin_reading()
    draft.write_text(json.dumps(GROUPS * 3000))
    os.utime(draft, (0, 0))
    draft.replace(path)
    assert 1 + len(list(found)) == len(GROUPS) * 2000

    found = begin_reading()
    path.write_text(json.dumps(GROUPS * 4000))
    with pytest.raises(ValueError, match="overwritten while it was being read"):
        list(found)
