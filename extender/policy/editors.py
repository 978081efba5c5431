"""JSON Schema for editors. It accepts whatever loads, and finds most of what does not.

The loader takes a scalar for what its place needs, but an editor has already made a number of `1` and text of `"1"`.
"""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from extender.policy.problems import Location
from extender.rules.model import Model

_NUMBER = r"^\s*[-+]?[0-9_.]+([eE][-+_0-9]+)?\s*$"
_BOOLEAN = r"^([01FNTYfnty]|[Oo]([Nn]|[Ff]{2})|[Nn][Oo]|[Yy][Ee][Ss]|[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$"


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _NUMBER}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _NUMBER}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": _BOOLEAN}, {"enum": [0, 1]}]}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # An optional key is left out, never left empty.

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().default_schema(schema)
        # Those of durations are in seconds, which a file cannot say.
        default = result.get("default")
        if default in (None, "") or (result.get("type") == "string" and not isinstance(default, str)):
            result.pop("default", None)
        return result

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """With oneOf, an editor would list why a rule is of none of the other types either."""
        choices = {tag: self.generate_inner(choice) for tag, choice in schema["choices"].items()}
        return {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"enum": list(choices)}},
            "allOf": [
                {"if": {"required": ["type"], "properties": {"type": {"const": tag}}}, "then": choice}
                for tag, choice in choices.items()
            ],
        }


def json_schema(model: type[Model], may_be_empty: Iterable[Location] = ()) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Generator)

    def resolved(part: dict[str, Any]) -> Any:
        return schema["$defs"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part

    for location in may_be_empty:
        section = schema
        for key in location:
            section = resolved(section["properties"][key])
        section["type"] = [section["type"], "null"]
    return {"$schema": _Generator.schema_dialect, **schema}
