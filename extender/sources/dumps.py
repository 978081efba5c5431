"""Splitting files of Kubernetes objects, in JSON or YAML, without decoding them whole."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import orjson
from msgspec import Raw

from extender.errors import ExtenderError, read_file
from extender.kube.meta import UNREADABLE, describe
from extender.yamlfile import FileError, Problem, Reader, as_manifest


class Entry(NamedTuple):
    kind: str
    raw: Raw
    where: str  # The file, with a line or the place in the list.


class _Document(msgspec.Struct):
    kind: str | None = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


_decode_document = msgspec.json.Decoder(_Document).decode
# Lists from the API server, and dumps made of them, leave out `kind`. These fields tell it.
_TELLTALES = {
    "Pod": {"containers"},
    "Node": {"allocatable", "capacity", "nodeInfo", "taints", "providerID", "podCIDR", "unschedulable"},
    "PodDisruptionBudget": {"minAvailable", "maxUnavailable", "disruptionsAllowed"},
    "Namespace": {"finalizers", "phase"},
    "PriorityClass": {"value"},
}


def read_entries(path: Path) -> Iterator[Entry]:
    """Every object in a file. Raises ExtenderError if the file as a whole is unreadable."""
    data = read_file(path)
    try:
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding).encode()
    except UnicodeError as error:
        raise ExtenderError(f"{path}: {error}") from None
    if re.match(rb'\s*(?:\[\s*)?\{\s*"', data):
        yield from _json_entries(data, str(path))
    else:
        yield from _yaml_entries(data, str(path))


def _json_entries(data: bytes, file: str) -> Iterator[Entry]:
    try:
        if re.match(rb"\s*\[", data):
            document = _Document(items=msgspec.json.decode(data, type=list[Raw]))
        else:
            document = _decode_document(data)
    except UNREADABLE as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(offset[1]) if offset else len(data) if "truncated" in str(error) else 0) + 1
        raise FileError(Problem(file, line, f"not a valid JSON object or list: {describe(error)}")) from None
    if document.items is msgspec.UNSET:
        yield _entry(Raw(data), None, file)
    else:
        for index, raw in enumerate(document.items or ()):
            yield _entry(raw, document.kind, f"{file}: items[{index}]")


def _yaml_entries(data: bytes, file: str) -> Iterator[Entry]:
    def encode(item: Any) -> tuple[Raw, str]:
        return Raw(orjson.dumps(as_manifest(item))), f"{file}:{getattr(item, 'line', 1)}"

    reader = Reader(data, file)
    empty = True
    for document in reader.documents(on_item=encode):
        empty = False
        if reader.duplicates:
            raise FileError(reader.duplicates[0]._replace(cause=f"{reader.duplicates[0].cause}; is a --- missing?"))
        list_kind = None
        if isinstance(document, list):
            items = list(map(encode, document))
        elif not isinstance(document, dict):
            raise FileError(Problem(file, 1, "not Kubernetes objects: save them with kubectl get -o json or -o yaml"))
        elif "items" in document:
            items, list_kind = document["items"] or [], str(document.get("kind") or "")
            if not isinstance(items, list) or not all(isinstance(item, tuple) for item in items):
                raise FileError(Problem(file, getattr(document, "line", 1), "items must be a list"))
        else:
            items = [encode(document)]
        for raw, where in items:
            yield _entry(raw, list_kind, where)
    if empty:
        raise FileError(Problem(file, 1, "the file is empty"))


def _entry(raw: Raw, list_kind: str | None, where: str) -> Entry:
    """The kind is empty if nothing tells it."""
    try:
        kind = (
            _decode_document(raw).kind
            or (list_kind or "").removesuffix("List")
            or _guess_kind(orjson.loads(bytes(raw)))
        )
    except UNREADABLE:
        kind = ""
    return Entry(kind, raw, where)


def _guess_kind(item: dict[str, Any]) -> str:
    parts = (item, item.get("spec"), item.get("status"))
    fields = {field for part in parts if isinstance(part, dict) for field in part}
    return next((kind for kind, telltales in _TELLTALES.items() if fields & telltales), "")
