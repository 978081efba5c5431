"""A compiled expression's syntax tree.

The compiler hands it over only as a serialised cel.expr.CheckedExpr. The numbers below are its field numbers.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

INDEXING = ("_[_]", "_[?_]", "_?._")

_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _COMPREHENSION = range(3, 10)
_BOOL_VALUE, _INT_VALUE, _STRING_VALUE, _BYTES_VALUE = 2, 3, 6, 7
_SCALAR_TYPES = ([1], [2], [3], [4])  # bool, int, uint, double

_Message = defaultdict[int, list[Any]]


class Expr(NamedTuple):
    """Macros are expanded, and a method's target is its first child.

    A loop's children are its range, the accumulator's first value, the condition, the step and the result.
    """

    kind: Literal["constant", "variable", "local", "select", "call", "collection", "loop"]
    value: Any  # The constant; the name of the variable, field or function; a loop's element and accumulator.
    children: list["Expr"]
    scalar: bool  # Known to be a boolean or a number.

    def walk(self) -> Iterator["Expr"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def text(self) -> str | None:
        """The string, if it is a literal one."""
        return self.value if self.kind == "constant" and isinstance(self.value, str) else None


def parse_tree(serialized: bytes) -> Expr:
    checked = _fields(_fields(serialized)[2][0])  # Out of its google.protobuf.Any.
    scalars = {entry[1][0] for entry in map(_fields, checked[3]) if _fields(entry[2][0])[3] in _SCALAR_TYPES}
    return _expr(checked[4][0], frozenset(), scalars)


def _expr(serialized: bytes, local: frozenset[str], scalars: set[int]) -> Expr:
    expr = _fields(serialized)
    scalar = not scalars.isdisjoint(expr[2])
    number = next(number for number in range(_CONSTANT, _COMPREHENSION + 1) if expr[number])
    fields = _fields(expr[number][0])

    def parts(serialized: list[bytes], *bound: str) -> list[Expr]:
        return [_expr(part, local.union(bound), scalars) for part in serialized]

    if number == _CONSTANT:
        values = [*map(bytes.decode, fields[_STRING_VALUE]), *fields[_BYTES_VALUE], *fields[_INT_VALUE]]
        return Expr("constant", next(iter(values + fields[_BOOL_VALUE]), None), [], scalar)
    if number == _IDENTIFIER:
        name = _name(fields[1])  # With a leading dot it reaches past a local of the same name.
        return Expr("local" if name in local else "variable", name.lstrip("."), [], scalar)
    if number == _SELECT:
        return Expr("select", _name(fields[2]), parts(fields[1]), scalar)
    if number == _CALL:
        return Expr("call", _name(fields[2]).lstrip("."), parts(fields[1] + fields[3]), scalar)
    if number == _COMPREHENSION:
        element, accumulator = _name(fields[1]), _name(fields[3])
        body = parts(fields[5] + fields[6], element, accumulator) + parts(fields[7], accumulator)
        return Expr("loop", (element, accumulator), parts(fields[2] + fields[4]) + body, scalar)
    items = fields[1] if number == _LIST else [part for each in map(_fields, fields[2]) for part in each[3] + each[4]]
    return Expr("collection", None, parts(items), scalar)


def _name(values: list[bytes]) -> str:
    return b"".join(values).decode()


def _fields(data: bytes) -> _Message:
    """Split a protobuf message."""
    fields: _Message = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        if tag & 7 == 0:
            number, position = _varint(data, position)
            fields[tag >> 3].append(number)
            continue
        length, position = _varint(data, position) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, position)
        fields[tag >> 3].append(data[position : position + length])
        position += length
    return fields


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = shift = 0
    while data[position] & 0x80:
        number |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return number | data[position] << shift, position + 1
