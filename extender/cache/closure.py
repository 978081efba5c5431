"""Nodes that are kept for a waiting gang."""

from collections.abc import Callable
from typing import NamedTuple

GangKey = tuple[str, str]  # Namespace and name.


class Closure(NamedTuple):
    """The nodes take no new pod of `priority` or lower, so that the room that running pods leave adds up."""

    gang: GangKey
    priority: int
    nodes: frozenset[str]
    until: float
    kept_node: Callable[[str], str]  # By UID: a preemptor's place, which its status may no longer show.
