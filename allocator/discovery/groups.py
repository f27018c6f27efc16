"""Target groups: the format of static, file and HTTP discovery."""

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator

import msgspec

from allocator.targets.relabel import Labels

MAX_BYTES = 1 << 30


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    targets: list[str] | None = None
    labels: dict[str, str] | None = None


_decode_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode  # Go writes [] as null
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_decode_group = msgspec.json.Decoder(_Group).decode
_decode_groups = msgspec.json.Decoder(list[_Group]).decode
# The comma between two groups. No string can hold this, since its quotes would be escaped.
_BETWEEN_GROUPS = re.compile(rb'\}\s*(,)\s*\{\s*"(?:targets|labels)"', re.IGNORECASE)
_BYTE_NUMBER = re.compile(r"(?<=\(byte )\d+")


def expand(addresses: Iterable[str], labels: Labels, meta: Labels) -> Iterator[Labels]:
    if "" in labels:
        raise ValueError("a label's name is empty")
    for address in addresses:
        yield {**labels, **meta, "__address__": address}


def from_json(blocks: Iterable[bytes], meta: Labels) -> Iterator[Labels]:
    """Decodes as it reads, so that a large list is never in memory, as text or as objects."""
    index = offset = 0
    for text in _short_lists(blocks):
        groups = _groups(text if offset else text.removeprefix(codecs.BOM_UTF8), offset)
        try:
            for group in groups:
                yield from expand(group.targets or (), group.labels or {}, meta)
                index += 1
        except ValueError as error:
            raise ValueError(f"group {index}: {error}") from None
        offset += len(text) - 1


def _groups(text: bytes, offset: int) -> Iterable[_Group]:
    """Decodes a list strictly, or else leniently, group by group. `offset` is for error texts."""
    with contextlib.suppress(ValueError):
        return _decode_groups(text)
    if not text or text.isspace():
        raise ValueError("it is empty; a list of no targets is written []")
    try:
        return map(_group, _decode_list(text) or ())
    except msgspec.DecodeError as error:
        raise ValueError(_BYTE_NUMBER.sub(lambda n: str(offset + int(n[0])), str(error))) from None


def _group(raw: msgspec.Raw) -> _Group:
    try:
        return _decode_group(raw)
    except msgspec.ValidationError:
        # Prometheus takes these keys in any case, as Go and PowerShell programs write them.
        fields = {key.lower(): value for key, value in _decode_object(raw).items()}
    labels = _decode_object(fields.pop("labels", b"{}"))
    group = _decode_group(msgspec.json.encode(fields))
    return _Group(group.targets, {name: _label(name, value) for name, value in labels.items()})


def _decode_object(raw: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    return _decode_fields(raw) or {}


def _label(name: str, raw: msgspec.Raw) -> str:
    """As in YAML, a number or a boolean stands for its own text, and a null for none."""
    text = bytes(raw).decode()
    if text[0] in "[{":
        raise ValueError(f"the label {name!r} must be a string")
    if text == "null":
        return ""
    return msgspec.json.decode(raw, type=str) if text[0] == '"' else text


def _short_lists(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cuts a JSON list of groups into lists of about a block each: a comma becomes `]` and `[`."""
    pending: list[bytes] = []
    for block in blocks:
        if cut := _BETWEEN_GROUPS.search(block):
            yield b"".join([*pending, block[: cut.start(1)], b"]"])
            pending = [b"[", block[cut.end(1) :]]
        else:
            pending.append(block)
    yield b"".join(pending)
