"""Build the JSON Schema of a suite, from the same models that validate one."""

import copy
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.selection import LeftOut
from orchestrator.plan.keys import Case, CheckSpec
from orchestrator.runtimes.registry import RUNTIMES
from orchestrator.suite.suite_file import Header

Schema = dict[str, Any]
_VARIABLE = {"$ref": "#/$defs/Variable"}
_NULL = {"type": "null"}


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_suite_schema() -> Schema:
    types = {
        "header": Header,
        "case": Case,
        "check": CheckSpec,
        "left out": LeftOut,
        **{f"mode {name}": COMPARATORS[name].Options for name in COMPARATORS.names()},
        **{f"runtime {name}": RUNTIMES[name].Options for name in RUNTIMES.names()},
    }
    adapters: list[Any] = [(key, "validation", TypeAdapter(each)) for key, each in types.items()]
    references, shared = TypeAdapter.json_schemas(adapters, schema_generator=_WithoutTitles)
    definitions = shared["$defs"]

    def inline(key: str) -> Schema:
        return dict(copy.deepcopy(definitions[references[key, "validation"]["$ref"].rpartition("/")[2]]))

    header, keys, common = inline("header"), inline("case")["properties"], inline("check")["properties"]
    common |= inline("left out")["properties"]
    checks = [_build_check(name, common, inline(f"mode {name}")) for name in COMPARATORS.names()]
    mode_options = (COMPARATORS[name].Options.__name__ for name in COMPARATORS.names())
    for name in ("Header", "Case", "CheckSpec", "LeftOut", *mode_options):
        definitions.pop(name, None)
    own_class = {"type": "string", "pattern": r"\.py:\w+$|\$\{"}
    names = {"anyOf": [{"enum": COMPARATORS.names()}, own_class]}
    definitions["Check"] = {
        "anyOf": [names, *checks, {"type": "object", "properties": {"mode": own_class}, "required": ["mode"]}]
    }
    check = {"$ref": "#/$defs/Check"}
    keys["compare"] = {"anyOf": [check, {"type": "array", "items": check, "minItems": 1}]}
    runtimes = [{"enum": RUNTIMES.names()}, own_class]
    keys["runtime"] = {"anyOf": runtimes, "description": keys["runtime"]["description"]}
    keys = {key: _add_choice(schema, _NULL) for key, schema in keys.items()}
    when = {"type": "object", "description": "Values of matrix axes or variables."}
    overriding = {key: schema for key, schema in keys.items() if key != "name"}
    override = {**_build_mapping({"when": when, **overriding}), "required": ["when"]}
    definitions["CaseKeys"] = _build_mapping(
        {
            **keys,
            "matrix": {"type": ["object", "null"], "description": "A case key is set; any other name is a variable."},
            "overrides": {"type": ["array", "null"], "items": override},
            "discover": {"type": ["string", "null"], "description": "A folder of ONNX test folders, or onnx://node."},
        }
    )
    by_runtime = [
        {
            "if": {"properties": {"runtime": {"const": name}}, "required": ["runtime"]},
            "then": {
                "properties": {"options": {"anyOf": [references[f"runtime {name}", "validation"], _NULL, _VARIABLE]}}
            },
        }
        for name in RUNTIMES.names()
    ]
    top = _build_mapping(
        {
            **header["properties"],
            "vars": {"type": "object", "description": "Values for ${name}; null must be given with --var."},
            "defaults": {"$ref": "#/$defs/CaseKeys"},
            "cases": {"type": "array", "items": {"$ref": "#/$defs/CaseKeys", "required": ["name"]}},
        }
    )
    _allow_variables(definitions)
    definitions["CaseKeys"]["allOf"] = by_runtime
    definitions["Variable"] = {"type": "string", "pattern": r"\$\{"}
    dialect = GenerateJsonSchema.schema_dialect
    return {"$schema": dialect, "title": "orchestrator suite", **top, "$defs": dict(sorted(definitions.items()))}


def _build_mapping(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _build_check(mode: str, common: Schema, options: Schema) -> Schema:
    properties = {**copy.deepcopy(common), "mode": {"const": mode}, **options["properties"]}
    return {**_build_mapping(properties), "title": mode, "required": ["mode", *options.get("required", [])]}


def _add_choice(schema: Schema, other: Schema) -> Schema:
    notes: Schema = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in notes}
    choices = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
    return {"anyOf": choices if other in choices else [*choices, other], **notes}


def _allow_variables(schema: Any) -> None:
    """Let any value be written as `${name}`."""
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _allow_variables(child)
    if isinstance(schema, dict) and schema.get("type") in ("object", "array"):
        for key, each in schema.get("properties", {}).items():
            schema["properties"][key] = each if "const" in each else _add_choice(each, _VARIABLE)
        if isinstance(schema.get("items"), dict):
            schema["items"] = _add_choice(schema["items"], _VARIABLE)
    if isinstance(schema, dict):
        schema.pop("discriminator", None)
