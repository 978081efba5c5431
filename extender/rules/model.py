"""The base of everything in a policy, and the types of its values."""

import difflib
import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from extender.kube import labels
from extender.kube.duration import DURATION_PATTERN, parse_duration
from extender.kube.taints import TaintPattern, parse_taint_pattern

T = TypeVar("T")


class UnknownKey(NamedTuple):
    parent: dict[str, Any]
    key: str
    known: list[str]


@dataclass
class Scope:
    """What the parts of one policy share. The context of its validation."""

    query_names: list[str] = field(default_factory=list)
    unknown_keys: list[UnknownKey] = field(default_factory=list)
    digest: str = ""
    policy: Any = None  # Set once all parts are valid.


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", use_attribute_docstrings=True, defer_build=True)
    _scope: Scope = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._scope = context or Scope()

    @model_validator(mode="before")
    @classmethod
    def _set_aside_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        """Only here are the right keys known, to suggest one."""
        if not isinstance(data, dict) or not info.context:
            return data
        known = [each.alias or name for name, each in cls.model_fields.items()]
        info.context.unknown_keys += [UnknownKey(data, key, known) for key in data if key not in known]
        # A key with nothing after it may mean "all" or "none": make it fail, even where it is optional.
        return {key: EMPTY if value is None else value for key, value in data.items() if key in known}


EMPTY = object()


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:300].lower(), by_lower, 1, cutoff)
    return by_lower[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a word that is not among the choices."""
    choices = list(choices)
    if close := closest(word, choices):
        return f"; did you mean {close}?"
    return f"; the choices are {', '.join(choices)}" if 0 < len(choices) <= 20 else ""


def parsed(parse: Callable[[str], T], what: str) -> PlainValidator:
    def validate(value: Any) -> T:
        if not isinstance(value, str):
            raise ValueError(f"must be {what}")
        return parse(str(value))

    return PlainValidator(validate, json_schema_input_type=str)


DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
DNS_SUBDOMAIN = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"

Mode = Literal["Enforce", "Audit"]
LabelKey = Annotated[str, AfterValidator(labels.check_key)]
LabelValue = Annotated[str, AfterValidator(labels.check_value)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Weight = Annotated[Number, Field(ge=0, le=1e9)]
NamespaceName = Annotated[str, Field(pattern=DNS_LABEL)]
NamedTaint = Annotated[TaintPattern, parsed(parse_taint_pattern, "key, key:Effect or key=value:Effect")]
Duration = Annotated[
    float,
    parsed(parse_duration, "a duration, such as 90s"),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN}),
]


def _check_glob(glob: str) -> str:
    if not re.fullmatch(r"[-a-z0-9.*?!\[\]]+", glob):
        raise ValueError(f"{glob!r} can match no name: use lower-case letters, digits, - and . with * ? or [abc]")
    return glob


Glob = Annotated[str, AfterValidator(_check_glob)]


def glob_matcher(globs: list[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


class _Expression(Model):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] = []


class _LabelSelector(Model):
    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[_Expression] = []


def _selector(value: Any, info: ValidationInfo) -> labels.Selector:
    if isinstance(value, str):
        return labels.parse_selector(str(value))
    if not isinstance(value, dict):
        raise ValueError("must be a selector: text such as pool=a, or matchLabels and matchExpressions")
    if value and not any(key.lower().startswith("match") for key in value):
        key = next(iter(value))
        raise ValueError(f"put labels under matchLabels, or write them as text: {key}={value[key]}")
    spec = _LabelSelector.model_validate(value, context=info.context)
    expressions = [labels.Expression(each.key, each.operator, each.values) for each in spec.match_expressions]
    return labels.LabelSelector(spec.match_labels, expressions).selector()


Selector = Annotated[labels.Selector, PlainValidator(_selector, json_schema_input_type=str | _LabelSelector)]
