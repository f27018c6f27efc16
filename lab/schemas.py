"""`make schemas`: a JSON Schema for each config file, and the CRDs, from the models that load them.

An editor gives `8080` and `true` a type before it checks them, while the loader reads every scalar
as text. So each scalar here takes all of its spellings, and no file that loads is marked wrong.
"""

import ast
import functools
import inspect
import itertools
import json
import re
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from allocator.config.jobs import Job
from allocator.config.monitors import Spec
from allocator.config.top_level import ConfigFile
from lab import crds
from lab.processes import CHECKOUT
from metricsd.config.parsing import LISTS
from metricsd.config.resources import Datasource, Knowledge, Pipeline
from steelyard import durations
from steelyard.daemon.listeners import Address
from steelyard.daemon.schema import Model, any_case_schema, whole_number
from steelyard.regex import Regex

FOLDER = CHECKOUT / "schemas"

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the version that editors support
_REFERENCE = re.compile(r'"\$ref": "#/definitions/([^"]+)"')
_TEXT = ["string", "number", "boolean"]
_TRUTHS = "true", "false", "yes", "no", "on", "off", "t", "f", "y", "n"


class _ForEditors(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        return {"type": _TEXT} if result.get("format") == "password" else result

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": _TEXT}

    def int_schema(self, schema: Any) -> Schema:
        quoted = {"type": ["integer", "string"], "pattern": r"^\s*[-+]?[0-9_]+(\.0+)?\s*$"}
        return super().int_schema(schema) | quoted

    def function_before_schema(self, schema: Any) -> Schema:
        result = super().function_before_schema(schema)
        if schema["function"]["function"] is whole_number:
            result["pattern"] += r"|^[-+]?[0-9.]+[eE]\+?[0-9]+$"
        return result

    def float_schema(self, schema: Any) -> Schema:
        quoted = {"type": ["number", "string"], "pattern": r"^\s*[-+]?[0-9_.]+([eE][-+0-9_]+)?\s*$"}
        return super().float_schema(schema) | quoted

    def bool_schema(self, schema: Any) -> Schema:
        _, words = any_case_schema([*_TRUTHS, "0", "1"]).json_schema["anyOf"]
        return words | {"type": ["boolean", "string", "integer"], "minimum": 0, "maximum": 1}

    def tuple_schema(self, schema: Any) -> Schema:
        """Draft 7 spells `prefixItems` as `items`."""
        result = super().tuple_schema(schema)
        return {key.replace("prefixItems", "items"): value for key, value in result.items()}

    def nullable_schema(self, schema: Any) -> Schema:
        return _or_null(self.generate_inner(schema["schema"]))

    def default_schema(self, schema: Any) -> Schema:
        return _or_null(self.generate_inner(schema["schema"]))  # a null keeps the default

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        model, result = schema["cls"], super().model_schema(schema)
        result.pop("description", None)  # a class's docstring is for whoever reads the code
        keys = result["properties"]
        for name, field in model.model_fields.items():
            key = field.alias or name
            value = _tidy(keys[key])
            if (default := _as_written(field.default, value)) not in (None, ""):
                value = value | {"default": default}
            if issubclass(model, Spec) and not field.is_required():
                value = {"anyOf": [value, {"enum": ["", []]}]}
            if description := _descriptions(model).get(name):
                value = ({"allOf": [value]} if "$ref" in value else value) | {
                    "description": description
                }
            keys[key] = value
        if model is Job:
            known = "|".join(key for key in keys if key.endswith("_sd_configs"))
            result["patternProperties"] = {f"^(?!({known})$).*_sd_configs$": False}
        return result


def _or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice != {"type": "null"}]
        return schema | {"anyOf": [*choices, {"type": "null"}]}
    if "enum" in schema or "const" in schema:
        return {"enum": list(dict.fromkeys([*schema.get("enum", [schema.get("const")]), None]))}
    if "type" in schema:
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        return schema | {"type": list(dict.fromkeys([*types, "null"]))}
    return {"anyOf": [schema, {"type": "null"}]}


def _tidy(schema: Schema) -> Schema:
    """Drops what pydantic says of a parsed value, such as a duration's bounds in seconds."""
    return {key: value for key, value in schema.items() if key not in ("gt", "ge", "le", "format")}


def _as_written(default: object, schema: Schema) -> object:
    """A default in the form that the file would have, or None if it is no scalar."""
    if isinstance(default, float) and "number" not in schema["type"]:
        return durations.spell(default)
    match default:
        case Regex():
            return default.pattern
        case Address():
            return str(default)
        case Enum():
            return default.value
    return default if isinstance(default, str | int | float) else None


@functools.cache
def _descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstring below each field. pydantic can read these too, but at every start-up."""
    found = {}
    for base in reversed(model.__bases__):
        found |= _descriptions(base) if issubclass(base, Model) else {}
    for field, following in itertools.pairwise(ast.parse(inspect.getsource(model)).body[0].body):
        match field, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = text
    return found


def _reachable(root: Schema, definitions: dict[str, Schema]) -> set[str]:
    """The definitions that `root` refers to, directly or through others.

    pydantic also defines the types that values are parsed into, such as a template's syntax tree.
    No file contains those, so they are not published.
    """
    found: set[str] = set()
    pending = [root]
    while pending:
        names = set(_REFERENCE.findall(json.dumps(pending.pop()))) - found
        found |= names
        pending += [definitions[name] for name in names]
    return found


def _file(title: str, root: Schema, *models: type[BaseModel]) -> Schema:
    _, found = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/definitions/{model}",
        schema_generator=_ForEditors,
    )
    used = _reachable(root, found["$defs"])
    return {
        "$schema": _DRAFT,
        "$comment": "Generated by `make schemas`.",
        "title": title,
        **root,
        "definitions": {name: each for name, each in found["$defs"].items() if name in used},
    }


def allocator() -> Schema:
    root = {"allOf": [{"$ref": "#/definitions/ConfigFile"}]}
    return _file("The Steelyard allocator's config file", root, ConfigFile)


def metricsd() -> Schema:
    models = Datasource, Knowledge, Pipeline
    kinds = [model.__name__ for model in models]
    root = {
        "type": ["object", "null"],  # an empty document is passed over
        "required": ["kind"],
        "properties": {"kind": {"enum": kinds}},
        # Not oneOf, with which an editor would list the errors of all three kinds at once.
        "allOf": [
            {
                "if": {
                    "type": "object",
                    "required": ["kind"],
                    "properties": {"kind": {"const": k}},
                },
                "then": {"$ref": f"#/definitions/{k}"},
            }
            for k in kinds
        ],
    }
    or_list = {"kind": {"enum": [*kinds, *LISTS]}, "items": {"type": "array", "items": root}}
    return _file("A Steelyard metricsd resource", root | {"properties": or_list}, *models)


def files() -> dict[str, str]:
    """The text of each file, by name."""
    return {
        f"{make.__name__}.json": json.dumps(make(), indent=2, ensure_ascii=False) + "\n"
        for make in (allocator, metricsd)
    }


class _ForKubernetes(GenerateJsonSchema):
    """The API server's clients write JSON, in which a scalar has one type."""

    def model_schema(self, schema: Any) -> Schema:
        model, result = schema["cls"], super().model_schema(schema)
        for name, field in model.model_fields.items():
            value = result["properties"][field.alias or name]
            text = inspect.cleandoc(_descriptions(model).get(name, ""))
            default = field.default
            if isinstance(default, float) and "pattern" in value:
                default = durations.spell(default)
            if isinstance(default, str | int | float) and default != "":
                spelt = json.dumps(default).strip('"')
                text = f"{text} Default: {spelt}.".strip()
            value["description"] = text
        return result


def custom_resources() -> str:
    models = Datasource, Knowledge, Pipeline
    return crds.manifest(m.model_json_schema(schema_generator=_ForKubernetes) for m in models)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
    crds.FILE.write_text(custom_resources(), encoding="utf-8")
