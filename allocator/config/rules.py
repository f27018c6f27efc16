"""A relabel rule, refused wherever Prometheus would refuse it.

One invalid job makes a collector reject every job, so nothing invalid may be served.
"""

from enum import StrEnum
from typing import Annotated, Any, Self

import pydantic
import pydantic_core

from steelyard.daemon.fields import Section
from steelyard.daemon.schema import (
    AnchoredRegex,
    InvalidKey,
    MayHaveExponent,
    Name,
    any_case_schema,
    text,
)
from steelyard.regex import Regex

ANYTHING = Regex("(.*)", anchored=True)
SHARD = "$(SHARD)"

_MAY_HOLD_SHARD = "source_labels", "separator", "regex", "target_label", "replacement"


def as_collectors_read(text: str) -> str:
    """A collector replaces this in its jobs by its SHARD variable, which is 0 or unset."""
    return text.replace(SHARD, "0")


class Action(StrEnum):
    REPLACE = "replace"
    KEEP = "keep"
    DROP = "drop"
    KEEPEQUAL = "keepequal"
    DROPEQUAL = "dropequal"
    HASHMOD = "hashmod"
    LABELMAP = "labelmap"
    LABELDROP = "labeldrop"
    LABELKEEP = "labelkeep"
    LOWERCASE = "lowercase"
    UPPERCASE = "uppercase"


_COMPARES = ("regex", "modulus", "separator", "replacement")
_PRUNES = ("source_labels", "target_label", "modulus", "separator", "replacement")
# For each action: the keys that it needs, and those that must keep their defaults.
_KEYS: dict[Action, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Action.REPLACE: (("target_label",), ()),
    Action.KEEP: ((), ()),
    Action.DROP: ((), ()),
    Action.KEEPEQUAL: (("target_label",), _COMPARES),
    Action.DROPEQUAL: (("target_label",), _COMPARES),
    Action.HASHMOD: (("target_label", "modulus"), ()),
    Action.LABELMAP: (("replacement",), ()),
    Action.LABELDROP: ((), _PRUNES),
    Action.LABELKEEP: ((), _PRUNES),
    Action.LOWERCASE: (("target_label",), ("replacement",)),
    Action.UPPERCASE: (("target_label",), ("replacement",)),
}


class Rule(Section):
    """Its fields are as a collector will read them, and `as_written` is what it is sent."""

    action: Annotated[
        Action, pydantic.BeforeValidator(lambda v: text(v).lower()), any_case_schema(Action)
    ] = Action.REPLACE
    source_labels: list[Name] | None = None
    separator: str = ";"
    regex: AnchoredRegex = ANYTHING
    modulus: Annotated[int, pydantic.Field(ge=0, lt=2**64), MayHaveExponent] = 0
    target_label: str = ""
    replacement: str = "$1"
    _with_placeholders: dict[str, Any] | None = None  # the fields that differ as written

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """Here Prometheus reads a null as empty text: `replacement:` deletes the label."""
        if not isinstance(data, dict):
            return data
        texts = ("action", "separator", "regex", "replacement")
        return {k: "" if v is None else v for k, v in data.items() if v is not None or k in texts}

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        needed, unused = _KEYS[self.action]
        for key in needed:
            if not getattr(self, key):
                raise InvalidKey(key, f"required by the action {self.action}")
        for key in self.model_fields_set.intersection(unused):
            if key == "regex" or getattr(self, key) != Rule.model_fields[key].default:
                raise InvalidKey(key, f"cannot be set with the action {self.action}")
        return self

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _fill_in_shard(cls, data: Any, validate: pydantic.ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        keys = {name: cls.model_fields[name].alias or name for name in _MAY_HOLD_SHARD}
        written = {name: data[key] for name, key in keys.items() if SHARD in str(data.get(key))}
        rule = validate(data | {keys[name]: _filled(value) for name, value in written.items()})
        rule._with_placeholders = written or None
        return rule

    def as_written(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude_unset=True)
        placeholders = pydantic_core.to_jsonable_python(self._with_placeholders or {})
        return {"action": self.action.value, **fields, **placeholders}


def _filled(value: object) -> object:
    if isinstance(value, list):
        return list(map(_filled, value))
    return as_collectors_read(value) if isinstance(value, str) else value
