"""Label selectors, as Kubernetes objects and the Target Allocator's file spell them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from steelyard.daemon.fields import LabelValue, Section
from steelyard.daemon.schema import InvalidKey

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def _spelled(pattern: str, what: str) -> pydantic.AfterValidator:
    """Keeps out the punctuation that would change the meaning of a query."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not a valid label {what}")
        return text

    return pydantic.AfterValidator(check)


_Key = Annotated[str, _spelled(rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_NAME}", "key")]
_Value = Annotated[LabelValue, _spelled(f"({_NAME})?", "value")]


class Requirement(Section):
    key: _Key
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[_Value] = []

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            need = "takes no values" if self.values else "needs at least one value"
            raise InvalidKey("values", f"{self.operator} {need}")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    @property
    def query(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class LabelSelector(Section):
    """An empty one selects everything."""

    match_labels: dict[_Key, _Value] = pydantic.Field({}, alias="matchLabels")
    match_expressions: list[Requirement] = pydantic.Field([], alias="matchExpressions")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _accept_lower_case(cls, data: Any) -> Any:
        """The OpenTelemetry operator writes these keys in lower case."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for key in ("matchLabels", "matchExpressions"):
            lower = data.pop(key.lower(), None)
            if data.get(key) is None and lower is not None:
                data[key] = lower
        return data

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    @property
    def query(self) -> str:
        """As the API's `labelSelector` takes it."""
        equalities = (f"{key}={value}" for key, value in sorted(self.match_labels.items()))
        return ",".join([*equalities, *(each.query for each in self.match_expressions)])
