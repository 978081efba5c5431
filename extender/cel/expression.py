"""A compiled CEL expression that is evaluated on just the fields that it reads."""

import difflib
import math
import re
from collections.abc import Mapping
from functools import cache
from itertools import permutations
from typing import Any, Literal

import orjson
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from extender.cel.growth import check_growth
from extender.cel.library import check_literal, declarations
from extender.cel.paths import check_field, read_paths
from extender.cel.syntax import Expr, parse_tree
from extender.kube.fields import Projection

_RESULT_TYPES = {"a boolean": ("BOOL", "DYN"), "a number": ("INT", "UINT", "DOUBLE", "DYN")}
_PLAIN_TYPES = (cel.Type.BOOL, cel.Type.INT, cel.Type.DOUBLE, cel.Type.ERROR, cel.Type.UINT, cel.Type.STRING)
_OPTIONAL = "the expression gave an optional: end it with .orValue(...) or .hasValue()"
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class EvaluationError(Exception):
    pass


@cache
def _environment(variables: tuple[str, ...], *, checking: bool) -> Any:
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)),
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            *([_mixed_comparisons()] if checking else []),
        ],
        functions=declarations(),
    )


def _mixed_comparisons() -> Any:
    """As in Kubernetes, 2.5 > 2 is valid. The evaluator has these, and would refuse to have them declared again."""
    pairs = list(permutations([cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE], 2))
    functions = [
        cel.FunctionDecl(name, [cel.Overload(f"{name}{i}", cel.Type.BOOL, pair) for i, pair in enumerate(pairs)])
        for name in ("_<_", "_<=_", "_>_", "_>=_")
    ]
    return cel.CelExtension("mixed comparisons", functions)


def compile_program(source: str, variables: tuple[str, ...]) -> Any:
    checked = _environment(variables, checking=True).compile(source.encode())
    return _environment(variables, checking=False).deserialize(checked.serialize())


class Expression:
    def __init__(self, source: str, variables: tuple[str, ...], result: Literal["a boolean", "a number"]) -> None:
        """Raises ValueError if the source is no such expression."""
        self._result = result
        try:
            self._program = compile_program(source, variables)
        except RuntimeError as error:
            raise ValueError(_compile_error(str(error), source, variables)) from None
        if (actual := self._program.return_type().name()) not in _RESULT_TYPES[result]:
            raise ValueError(f"the expression must give {result}, not {actual.lower()}")
        tree = parse_tree(self._program.serialize())
        check_growth(tree)
        _check_literals(tree)
        paths = set(read_paths(tree))
        for variable, *path in sorted(paths):
            if variable != "metrics":
                check_field(variable, tuple(path))
        # By variable. Objects that one of these cuts to equal bytes are alike to the expression.
        self.reads = {name: Projection(path[1:] for path in paths if path[0] == name) for name in variables}

    def evaluate(self, objects: Mapping[str, bytes], metrics: Mapping[str, float] | None = None) -> Any:
        """`objects` has the JSON of each variable."""
        try:
            data: dict[str, Any] = {name: _load(raw) for name, raw in objects.items()}
            data["metrics"] = metrics or {}
            outcome = self._program.eval(data=data)
            if (kind := outcome.type()) not in _PLAIN_TYPES:
                raise EvaluationError(f"the expression gave {kind.name().lower()}, not {self._result}")
            value = outcome.value()
        except (RuntimeError, ValueError, MemoryError) as error:
            cause = _without_status(str(error))
            raise EvaluationError(_OPTIONAL if cause.startswith("Unimplemented type") else cause) from None
        if kind == cel.Type.ERROR:
            raise EvaluationError(_without_status(value))
        if self._result == "a boolean":
            fits = isinstance(value, bool)
        else:
            fits = type(value) in (int, float) and not math.isnan(value)
        if not fits:
            raise EvaluationError(f"the expression gave {value!r:.80}, not {self._result}")
        return value


def _check_literals(tree: Expr) -> None:
    """An argument that is wrong as written would fail on every node."""
    for expr in tree.walk():
        if expr.kind != "call":
            continue
        if expr.value == "matches" and (pattern := expr.children[1].text) is not None:
            outcome = compile_program("''.matches(a.pattern)", ("a",)).eval(data={"a": {"pattern": pattern}})
            if outcome.type() == cel.Type.ERROR:
                raise ValueError(_without_status(outcome.value()))
        elif all(child.kind == "constant" for child in expr.children):
            check_literal(expr.value, [child.value for child in expr.children])


def _load(raw: bytes) -> Any:
    if b"\\u0000" in raw and _NUL.search(raw):
        raise ValueError("a field holds a NUL character, at which CEL would cut it short")
    return orjson.loads(raw)


def _without_status(message: str) -> str:
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message)[:300]


def _compile_error(message: str, source: str, variables: tuple[str, ...]) -> str:
    found = re.search(r"<input>:(-?\d+):(-?\d+): (.*)", message)
    if not found:
        return f"not valid CEL: {_without_status(message)}"
    line, column, cause = found.groups()
    cause = _without_status(cause.replace(" (in container '')", ""))
    unknown = re.match(r"undeclared reference to '(\w+)", cause)
    if unknown and re.search(rf"\b{unknown[1]}\s*\(", source):
        cause = f"there is no function {unknown[1]} with these arguments"
    elif unknown:
        close = difflib.get_close_matches(unknown[1], variables, 1)
        cause += f"; did you mean {close[0]}?" if close else f"; the variables here are {', '.join(variables)}"
    elif re.search(r"\((double, int|int, double)\)", cause):
        cause += "; write both as doubles, as in 1.0 or double(n)"
    return f"not valid CEL at {line}:{column}: {cause}"
