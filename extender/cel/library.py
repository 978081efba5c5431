"""What Kubernetes adds to CEL: quantities, versions, and the sum, min and max of a list.

The evaluator lets no Python function return an abstract type. So each value is a map with one canonical entry, which
also makes `==` right.
"""

import re
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel

from extender.kube.quantity import MAX_INT64, NANO, parse_quantity

_Value = dict[str, str]
_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_IDENTIFIER = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_IDENTIFIER}(?:\.{_IDENTIFIER})*)?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def _quantity(text: str) -> _Value:
    return {"quantity": str(parse_quantity(text))}


def _nanos(value: _Value | int) -> int:
    if isinstance(value, int):
        return value * NANO
    if "quantity" not in value:
        raise ValueError("expected a quantity")
    return int(value["quantity"])


def _is_integer(value: _Value) -> bool:
    return _nanos(value) % NANO == 0 and abs(_nanos(value)) // NANO <= MAX_INT64


def _as_integer(value: _Value) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert the quantity to an integer")
    return _nanos(value) // NANO


def _semver(text: str, normalize: bool = False) -> _Value:
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join(parts + ["0"] * (3 - len(parts)))
    if not (found := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version; semver(text, true) also takes v1.2")
    return {"semver": found[1]}


def _precedence(value: _Value) -> tuple[Any, ...]:
    if "semver" not in value:
        raise ValueError("expected a semantic version")
    release, _, pre = value["semver"].partition("-")
    identifiers = [(0, int(part)) if part.isdigit() else (1, part) for part in pre.split(".")]
    return (*map(int, release.split(".")), not pre, identifiers)


def _compare(a: _Value, b: _Value) -> int:
    key: Callable[[_Value], Any] = _precedence if "semver" in a else _nanos
    return int(key(a) > key(b)) - int(key(a) < key(b))


def _sign(value: _Value) -> int:
    return _compare(value, {"quantity": "0"})


def _parses(parse: Callable[..., _Value]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


def _of_numbers(fold: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    def apply(items: list[Any]) -> Any:
        if not all(type(item) in (int, float) for item in items):
            raise ValueError("expected a list of numbers")
        if not items and fold is not sum:
            raise ValueError(f"an empty list has no {fold.__name__}")
        if isinstance(result := fold(items), int) and abs(result) > MAX_INT64:
            raise ValueError("integer overflow")
        return result

    return apply


def check_literal(function: str, arguments: list[Any]) -> None:
    """Raises ValueError if a call with these constant arguments must fail."""
    if function == "quantity":
        _quantity(*arguments)
    elif function == "semver":
        _semver(*arguments)


def declarations() -> list[Any]:
    text, boolean, integer, dynamic = cel.Type.STRING, cel.Type.BOOL, cel.Type.INT, cel.Type.DYN
    value = cel.Type.Map(text, text)
    # name: result, implementation, the parameters of each overload
    functions: dict[str, tuple[Any, Callable[..., Any], list[list[Any]]]] = {
        "quantity": (value, _quantity, [[text]]),
        "isQuantity": (boolean, _parses(_quantity), [[text]]),
        "semver": (value, _semver, [[text], [text, boolean]]),
        "isSemver": (boolean, _parses(_semver), [[text], [text, boolean]]),
        "sign": (integer, _sign, [[value]]),
        ".sign": (integer, _sign, [[value]]),
        ".isInteger": (boolean, _is_integer, [[value]]),
        ".asInteger": (integer, _as_integer, [[value]]),
        ".asApproximateFloat": (cel.Type.DOUBLE, lambda a: _nanos(a) / NANO, [[value]]),
        ".add": (value, lambda a, b: {"quantity": str(_nanos(a) + _nanos(b))}, [[value, value], [value, integer]]),
        ".sub": (value, lambda a, b: {"quantity": str(_nanos(a) - _nanos(b))}, [[value, value], [value, integer]]),
        ".compareTo": (integer, _compare, [[value, value]]),
        ".isLessThan": (boolean, lambda a, b: _compare(a, b) < 0, [[value, value]]),
        ".isGreaterThan": (boolean, lambda a, b: _compare(a, b) > 0, [[value, value]]),
        ".major": (integer, lambda a: _precedence(a)[0], [[value]]),
        ".minor": (integer, lambda a: _precedence(a)[1], [[value]]),
        ".patch": (integer, lambda a: _precedence(a)[2], [[value]]),
        **{f".{fold.__name__}": (dynamic, _of_numbers(fold), [[cel.Type.List(dynamic)]]) for fold in (sum, min, max)},
    }
    overloads: dict[str, list[Any]] = {}
    for name, (result, implementation, signatures) in functions.items():
        overloads.setdefault(name.lstrip("."), []).extend(
            cel.Overload(f"k8s_{name}_{number}", result, parameters, name.startswith("."), implementation)
            for number, parameters in enumerate(signatures)
        )
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]
