"""Labels and their selectors, as objects and in kubectl's syntax."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

Labels = Mapping[str, str]

_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_INTEGER = re.compile(r"[+-]?0*[0-9]{1,19}")


def check_key(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not (len(prefix) <= 253 and _SUBDOMAIN.fullmatch(prefix))):
        raise ValueError(f"{key!r} is not a valid key, such as tier or example.com/tier")
    return key


def check_value(value: str) -> str:
    if value and not _NAME.fullmatch(value):
        raise ValueError(f"{value!r} is not a valid value: up to 63 letters and digits, with - _ . between them")
    return value


def parse_int64(text: str) -> int | None:
    if len(text) < 256 and _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**63:
        return number
    return None


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def admits(self, value: str | None) -> bool:
        """`value` is None where the label is missing."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or (number := parse_int64(value)) is None:
            return False
        (bound,) = map(int, self.values)
        return number > bound if self.operator == "Gt" else number < bound


def requirement(key: str, operator: str, values: list[str]) -> Requirement:
    """Build a requirement, with the checks that the scheduler makes."""
    if operator in ("In", "NotIn"):
        if not values:
            raise ValueError(f"the operator {operator} needs values")
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            raise ValueError(f"the operator {operator} takes no values")
    elif operator in ("Gt", "Lt"):
        if len(values) != 1 or parse_int64(values[0]) is None:
            raise ValueError(f"the operator {operator} needs one whole number")
    else:
        raise ValueError(f"{operator!r} is not an operator: use In, NotIn, Exists or DoesNotExist")
    return Requirement(check_key(key), operator, frozenset(map(check_value, values)))


class Selector(msgspec.Struct, frozen=True, gc=False):
    """All the requirements must hold, so an empty selector matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        for each in self.requirements:  # noqa: SIM110 - a generator would double the cost of counting pods
            if not each.admits(labels.get(each.key)):
                return False
        return True


class Expression(msgspec.Struct):
    key: str
    operator: str
    values: list[str] | None = None

    def requirement(self) -> Requirement:
        return requirement(self.key, self.operator, self.values or [])


class LabelSelector(msgspec.Struct, rename="camel"):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None

    def selector(self) -> Selector:
        equal = (requirement(key, "In", [value]) for key, value in (self.match_labels or {}).items())
        return Selector((*equal, *(each.requirement() for each in self.match_expressions or ())))


_WORD = r"[^\s,()=!<>]"
_TERM = re.compile(
    rf"""\s*+(?: !\s*+(?P<absent>{_WORD}++)
              | (?P<key>{_WORD}++) (?: \s*+(?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)
                                     | \s++(?P<set>in|notin)\s*+\((?P<values>[^()]*+)\) )?
         )\s*+(?:,(?!\s*+\Z)|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn"}


def parse_selector(text: str) -> Selector:
    """Read what `kubectl --selector` takes."""
    text = text.strip()
    requirements = []
    position = 0
    while position < len(text):
        if not (term := _TERM.match(text, position)):
            raise ValueError(f"{text!r} is not a selector, such as pool=a,tier notin (x,y)")
        position = term.end()
        if term["absent"]:
            requirements.append(requirement(term["absent"], "DoesNotExist", []))
        elif term["sign"]:
            requirements.append(requirement(term["key"], _OPERATORS[term["sign"]], [term["value"]]))
        elif term["set"]:
            values = [value.strip() for value in term["values"].split(",")]
            requirements.append(requirement(term["key"], _OPERATORS[term["set"]], values))
        else:
            requirements.append(requirement(term["key"], "Exists", []))
    return Selector(tuple(requirements))
