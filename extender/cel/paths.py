"""The fields that an expression reads."""

import difflib
from collections.abc import Iterator

from extender.cel.syntax import INDEXING, Expr
from extender.kube.fields import Path

_METADATA = (
    *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "labels", "annotations"),
    *("ownerReferences", "finalizers", "managedFields", "creationTimestamp", "deletionTimestamp"),
)
_HOMES = {
    **dict.fromkeys(_METADATA, "metadata"),
    **dict.fromkeys(("taints", "tolerations", "containers", "priority", "nodeSelector"), "spec"),
    **dict.fromkeys(("allocatable", "capacity", "conditions", "nodeInfo"), "status"),
}


def read_paths(expr: Expr) -> Iterator[Path]:
    """The constant paths whose whole values the expression may use. Each starts with a variable."""
    is_membership = expr.kind == "call" and expr.value == "@in"
    if path := _below(expr.children[1], expr.children[0].text) if is_membership else _path(expr):
        yield path
    else:
        for child in expr.children:
            yield from read_paths(child)


def _path(expr: Expr) -> Path | None:
    """The path, if the expression is nothing else."""
    if expr.kind == "variable":
        return (expr.value,)
    if expr.kind == "select":
        return _below(expr.children[0], expr.value)
    if expr.kind == "call" and expr.value in INDEXING:
        return _below(expr.children[0], expr.children[1].text)
    return None


def _below(parent: Expr, key: str | None) -> Path | None:
    return (*path, key) if key is not None and (path := _path(parent)) else None


def check_field(variable: str, path: Path) -> None:
    """Objects are untyped, so a slip such as node.labels would compile, and then fail on every node."""
    meant: list[str] = []
    if path and path[0] in _HOMES:
        meant = [f"{_HOMES[path[0]]}.{path[0]}"]
    elif path and path[0] not in ("metadata", "spec", "status"):
        meant = difflib.get_close_matches(path[0], ("metadata", "spec", "status"), 1, 0.75)
    elif path[:1] == ("metadata",) and path[1:] and path[1] not in _METADATA:
        meant = [f"metadata.{key}" for key in difflib.get_close_matches(path[1], _METADATA, 1, 0.8)]
    if meant:
        written = ".".join(path[: 2 if path[0] == "metadata" else 1])
        raise ValueError(f"{variable} has no field {written}; did you mean {variable}.{meant[0]}?")
