"""A relabel rule, refused wherever Prometheus would refuse it.

One invalid job makes a collector reject every job, so nothing invalid may be served.
"""

from enum import StrEnum
from typing import Annotated, Any, Self

import pydantic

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
    action: Annotated[
        Action, pydantic.BeforeValidator(lambda v: text(v).lower()), any_case_schema(Action)
    ] = Action.REPLACE
    source_labels: list[Name] | None = None
    separator: str = ";"
    regex: AnchoredRegex = ANYTHING
    modulus: Annotated[int, pydantic.Field(ge=0, lt=2**64), MayHaveExponent] = 0
    target_label: str = ""
    replacement: str = "$1"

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

    def as_written(self) -> dict[str, Any]:
        return {"action": self.action.value} | self.model_dump(mode="json", exclude_unset=True)
