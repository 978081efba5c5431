"""A compiled CEL expression that is evaluated on just the fields that it reads."""

import difflib
import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import orjson
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from extender.cel.library import declarations
from extender.cel.syntax import read_paths
from extender.kube.fields import Projection

_RESULT_TYPES = {"a boolean": ("BOOL", "DYN"), "a number": ("INT", "UINT", "DOUBLE", "DYN")}
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class EvaluationError(Exception):
    pass


@cache
def _environment(variables: tuple[str, ...]) -> Any:
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)),
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=declarations(),
    )


class Expression:
    def __init__(self, source: str, variables: tuple[str, ...], result: Literal["a boolean", "a number"]) -> None:
        """Raises ValueError if the source is no such expression."""
        self.source = source
        self._result = result
        try:
            self._program = _environment(variables).compile(source)
        except RuntimeError as error:
            raise ValueError(_compile_error(str(error), variables)) from None
        if (actual := self._program.return_type().name()) not in _RESULT_TYPES[result]:
            raise ValueError(f"the expression must give {result}, not {actual.lower()}")
        paths = read_paths(self._program.serialize())
        # By variable. Objects that one of these cuts to equal bytes are alike to the expression.
        self.reads = {name: Projection(path[1:] for path in paths if path[0] == name) for name in variables}

    def evaluate(self, objects: Mapping[str, bytes], metrics: Mapping[str, float] | None = None) -> Any:
        """`objects` has the JSON of each variable."""
        try:
            data: dict[str, Any] = {name: _load(raw) for name, raw in objects.items()}
            data["metrics"] = metrics or {}
            outcome = self._program.eval(data=data)
            value, kind = outcome.value(), outcome.type()
        except (RuntimeError, ValueError) as error:
            raise EvaluationError(_without_status(str(error))) from None
        if kind == cel.Type.ERROR:
            raise EvaluationError(_without_status(value))
        if self._result == "a boolean":
            fits = isinstance(value, bool)
        else:
            fits = type(value) in (int, float) and not math.isnan(value)
        if not fits:
            raise EvaluationError(f"the expression gave {value!r:.80}, not {self._result}")
        return value


def _load(raw: bytes) -> Any:
    if b"\\u0000" in raw and _NUL.search(raw):
        raise ValueError("a field holds a NUL character, at which CEL would cut it short")
    return orjson.loads(raw)


def _without_status(message: str) -> str:
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message)[:300]


def _compile_error(message: str, variables: tuple[str, ...]) -> str:
    found = re.search(r"<input>:(-?\d+):(-?\d+): (.*)", message)
    if not found:
        return f"not valid CEL: {_without_status(message)}"
    line, column, cause = found.groups()
    cause = _without_status(cause.replace(" (in container '')", ""))
    if unknown := re.match(r"undeclared reference to '(\w+)", cause):
        close = difflib.get_close_matches(unknown[1], variables, 1)
        cause += f"; did you mean {close[0]}?" if close else f"; the variables here are {', '.join(variables)}"
    return f"not valid CEL at {line}:{column}: {cause}"
