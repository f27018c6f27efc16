"""Field types for the parts of the file that Prometheus and the Target Allocator define."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import pydantic

from steelyard import durations
from steelyard.daemon.documents import KeyPath, Unquoted
from steelyard.daemon.redaction import names_a_secret
from steelyard.daemon.schema import (
    DURATION_TERM,
    Duration,
    Model,
    duration_schema,
    text,
    whole_number,
)

MASK = "<secret>"


class Section(Model):
    """Keeps keys that it does not know, since a newer Prometheus or operator may add some."""

    model_config = pydantic.ConfigDict(extra="allow")

    @pydantic.model_serializer(mode="wrap")
    def _add_unknown_keys(
        self, serialize: pydantic.SerializerFunctionWrapHandler, info: pydantic.SerializationInfo
    ) -> Any:
        unknown = _guess_types(self.model_extra)
        return serialize(self) | (_guess_secrets(unknown) if info.context == "mask" else unknown)


def sections(value: object, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Section]]:
    """Every section in or below `value`, with its key path."""
    if isinstance(value, Section):
        yield at, value
        for name, field in type(value).model_fields.items():
            yield from sections(getattr(value, name), (*at, field.alias or name))
    elif isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from sections(item, (*at, key))


def _guess_types(value: Any) -> Any:
    """With no schema to ask, give an unquoted scalar the type that YAML would."""
    if isinstance(value, dict):
        return {key: _guess_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_guess_types(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?", value):
        return float(value) if number[1] else int(value)
    return whole_number(str(value))


def _guess_secrets(value: Any) -> Any:
    """Masks the values of unknown keys whose names suggest a secret."""
    if isinstance(value, dict):
        return {k: MASK if v and names_a_secret(k) else _guess_secrets(v) for k, v in value.items()}
    return [_guess_secrets(item) for item in value] if isinstance(value, list) else value


def _reveal_or_mask(secret: pydantic.SecretStr, info: pydantic.SerializationInfo) -> str:
    value = secret.get_secret_value()
    return value if info.context == "reveal" or not value else MASK


Secret = Annotated[pydantic.SecretStr, pydantic.PlainSerializer(_reveal_or_mask)]
PrometheusDuration = Annotated[
    float,
    pydantic.BeforeValidator(lambda value: durations.parse_prometheus(text(value))),
    pydantic.PlainSerializer(durations.spell),
    duration_schema("[0-9]+(ms|[smhdwy])"),
]
# In the Target Allocator's own keys, a bare number is nanoseconds.
GoDuration = Annotated[
    Duration,
    pydantic.BeforeValidator(lambda v: f"{v}ns" if text(v).isdigit() else v),
    duration_schema(DURATION_TERM, largest_bare=2**63),
]
LabelValue = Annotated[
    str,
    pydantic.BeforeValidator(
        lambda value: "" if value is None else value, json_schema_input_type=str | None
    ),
]
