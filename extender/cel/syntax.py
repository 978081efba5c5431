"""What a compiled expression reads, from its syntax tree.

The compiler hands the tree over only as a serialised cel.expr.CheckedExpr. The numbers below are its field numbers.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from extender.kube.fields import Path

MAX_RANGE = 10_000
_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _COMPREHENSION = range(3, 10)
_INT_VALUE, _STRING_VALUE = 3, 6

_Message = defaultdict[int, list[Any]]


def read_paths(serialized: bytes) -> set[Path]:
    """The constant paths whose whole values the expression may use. Each starts with an identifier."""
    checked = _fields(_fields(serialized)[2][0])  # Out of its google.protobuf.Any.
    return set(_paths(checked[4][0], looping=False))


def _paths(serialized: bytes, looping: bool) -> Iterator[Path]:
    if path := _path(serialized):
        yield path
        return
    expr = _fields(serialized)
    children: list[bytes] = []
    for select in map(_fields, expr[_SELECT]):
        children = select[1]
    for call in map(_fields, expr[_CALL]):
        function, children = call[2][0], call[1] + call[3]
        if function == b"@in" and (key := _string(children[0])) is not None and (path := _path(children[1])):
            yield (*path, key)
            return
        if function == b"lists.range":
            _check_range(children[-1], looping)
    for items in map(_fields, expr[_LIST]):
        children = items[1]
    for entries in map(_fields, expr[_MAP]):
        children = [part for entry in map(_fields, entries[2]) for part in entry[3] + entry[4]]
    for loop in map(_fields, expr[_COMPREHENSION]):
        children = loop[2] + loop[4] + loop[7]
        for body in loop[5] + loop[6]:
            yield from _paths(body, looping=True)
    for child in children:
        yield from _paths(child, looping)


def _path(serialized: bytes) -> Path | None:
    """The path, if the expression is nothing else."""
    expr = _fields(serialized)
    for identifier in map(_fields, expr[_IDENTIFIER]):
        return (identifier[1][0].decode().lstrip("."),)
    for select in map(_fields, expr[_SELECT]):
        if path := _path(select[1][0]):
            return (*path, b"".join(select[2]).decode())
    for call in map(_fields, expr[_CALL]):
        indexing = call[2][0] in (b"_[_]", b"_[?_]", b"_?._")
        if indexing and (key := _string(call[3][1])) is not None and (path := _path(call[3][0])):
            return (*path, key)
    return None


def _constant(serialized: bytes, field: int) -> Any:
    values = [value for constant in _fields(serialized)[_CONSTANT] for value in _fields(constant)[field]]
    return values[0] if values else None


def _string(serialized: bytes) -> str | None:
    value = _constant(serialized, _STRING_VALUE)
    return None if value is None else value.decode()


def _check_range(argument: bytes, looping: bool) -> None:
    """The evaluator limits iterations but not list sizes, so this one function could take gigabytes."""
    length = _constant(argument, _INT_VALUE)
    is_size = any(_fields(call)[2] == [b"size"] for call in _fields(argument)[_CALL])
    if looping or not (is_size or (length is not None and length <= MAX_RANGE)):
        raise ValueError(f"lists.range takes only a size() or a number up to {MAX_RANGE}, and not inside a loop")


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
