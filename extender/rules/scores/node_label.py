from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from extender.cache import table
from extender.cache.columns import Column
from extender.cache.table import NodeKey
from extender.cache.view import View
from extender.kube.pod import Pod
from extender.rules.base import Score
from extender.rules.inventory import Findings, Inventory
from extender.rules.model import LabelKey, LabelValue, Number

_Points = Annotated[Number, Field(ge=0, le=100)]


class NodeLabel(Score):
    """Scores a node by the value of one label."""

    type: Literal["NodeLabel"]
    label: LabelKey
    values: dict[LabelValue, _Points]
    default: _Points = 0
    """For any other value, or none."""

    @cached_property
    def _value(self) -> NodeKey:
        return table.label(self.label)

    def node_keys(self) -> list[NodeKey]:
        return [self._value]

    def unmatched(self, inventory: Inventory) -> Findings:
        yield from inventory.node_label("label", self.label)
        yield from inventory.label_values("values", self.label, self.values)

    def score(self, pod: Pod, view: View) -> Column:
        return view.numbers(self._value, self._judge, None)

    def _judge(self, _: None, value: str | None) -> float:
        return self.default if value is None else self.values.get(value, self.default)
