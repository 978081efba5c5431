"""Validation errors in a user's words."""

import re

from pydantic_core import ErrorDetails

from extender.rules.base import Rule
from extender.rules.model import DNS_LABEL, DNS_SUBDOMAIN, EMPTY, suggestion

Location = tuple[str | int, ...]

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a map",
    "finite_number": "a finite number",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_attributes_type": "a map",
    "model_type": "a map",
    "string_type": "text",
}
_RULE_NAME = Rule.model_fields["name"].metadata[0].pattern
_SHAPES = {
    _RULE_NAME: "is not a rule's name: use up to 63 of a-z, A-Z and 0-9, with - _ . / or spaces after the first",
    DNS_LABEL: "is not a namespace's name: use lower-case letters and digits, with - between them",
    DNS_SUBDOMAIN: "is not a name: use lower-case letters and digits, with - or . between them",
    r"\S": "is blank",
}


def describe(error: ErrorDetails) -> tuple[Location, str]:
    location, kind, value, context = error["loc"], error["type"], error["input"], error.get("ctx", {})
    if kind == "missing":
        return location[:-1], f"the key {location[-1]} is missing"
    if value is EMPTY or value is None:
        return location, "has no value: give it one, or leave it out"
    if kind == "union_tag_not_found":
        return location, "the key type is missing"
    if kind == "union_tag_invalid":
        types = re.findall(r"'([^']+)'", context["expected_tags"])
        return (*location, "type"), f"{context['tag']!r} is not a type{suggestion(context['tag'], types)}"
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", context["expected"])
        return location, f"{value!r:.80} is not valid here{suggestion(str(value), choices)}"
    if kind == "value_error":
        return location, str(context["error"])
    if kind == "string_pattern_mismatch":
        return location, f"{value!r:.80} {_SHAPES.get(context['pattern'], 'does not match ' + context['pattern'])}"
    if kind in ("too_short", "string_too_short") and not value:
        return location, "must not be empty"
    if kind in _EXPECTED:
        actual = "a map" if isinstance(value, dict) else "a list" if isinstance(value, list) else f"{value!r:.80}"
        hint = f"; did you mean [{value:.80}]?" if kind == "list_type" and isinstance(value, str) else ""
        return location, f"must be {_EXPECTED[kind]}, not {actual}{hint}"
    return location, re.sub(r"^\w+ should", "must", error["msg"]).replace(" after validation", "")
