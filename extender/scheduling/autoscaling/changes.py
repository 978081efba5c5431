"""From the stand-ins that exist to those that the groups' orders call for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from extender.policy.autoscaling import Autoscaling
from extender.scheduling.autoscaling.demand import Demand
from extender.scheduling.autoscaling.scale_ups import Group, Order, ScaleUps, State
from extender.scheduling.autoscaling.stand_in import Key, StandIn, manifest, slot_label

_MAX_HOSTNAME_BYTES = 16 << 20  # In all stand-ins together. etcd and every watcher of pods pay for them.


@dataclass
class Changes:
    """A stand-in that is out of date is deleted and then created."""

    delete: set[Key] = field(default_factory=set)
    create: dict[Key, tuple[StandIn, Any]] = field(default_factory=dict)  # With its manifest.
    mark: set[Key] = field(default_factory=set)  # Created, but not yet marked unschedulable.


def share_out(scale_ups: ScaleUps, settings: Autoscaling, ready: Mapping[Group, int]) -> dict[Key, Group]:
    """The stand-ins that should exist. Each group gets one first, so that a large one does not starve the others."""
    existing = Counter(key.shape for key in scale_ups.stand_ins.current() if key.namespace == settings.namespace)
    counts, wanted, room = {}, dict[Key, Group](), _MAX_HOSTNAME_BYTES
    for group, count in ready.items():
        waiting = len(scale_ups.still_waiting(group))
        most = group.order.demand.most if group.order else None
        counts[group] = min(waiting, max(count, existing[group.demand.shape]), most or waiting)
    for first, last in (0, 1), (1, settings.max_stand_ins):
        for group, count in counts.items():
            size = _size(group.order) if group.order else 0
            for number in range(first, min(last, count)):
                if len(wanted) < settings.max_stand_ins and size <= room:
                    wanted[Key(settings.namespace, group.demand.shape, number)] = group
                    room -= size
    return wanted


def compare(
    changes: Changes,
    scale_ups: ScaleUps,
    settings: Autoscaling,
    wanted: Mapping[Key, Group],
    most_created: int,
    now: float,
) -> None:
    """Fills in `changes`."""
    current = scale_ups.stand_ins.current()
    up_to_date = {
        key: stand_in
        for key, group in wanted.items()
        if (stand_in := current.get(key)) and group.order and stand_in.attempt.version == group.order.attempt.version
    }
    taken = Counter(slot for stand_in in up_to_date.values() for slot in stand_in.slots.items())
    changes.mark = {key for key, stand_in in up_to_date.items() if not stand_in.unschedulable}
    for key, group in wanted.items():
        order = group.order
        if order and key not in up_to_date and len(changes.create) < most_created and now >= group.retry_at:
            stand_in = StandIn(order.attempt, _slots(order.demand, taken, settings), unschedulable=True)
            changes.create[key] = stand_in, manifest(key, stand_in, order.demand, order.hostnames, settings)
    given_up = {shape for shape, group in scale_ups.groups.items() if group.state is State.GIVEN_UP}
    for key in current:
        awaited = scale_ups.unheard and key.shape not in given_up
        if key in changes.create or not (key in wanted or awaited):
            changes.delete.add(key)


def _slots(demand: Demand, taken: Counter[tuple[str, str]], settings: Autoscaling) -> dict[str, str]:
    """For each limit the slot with the fewest stand-ins, of whatever shape."""
    slots = {}
    for limit in demand.limits:
        if limit.max is not None:
            label, numbers = slot_label(limit), range(min(limit.max, settings.max_stand_ins))
            slots[label] = str(min((taken[label, str(number)], number) for number in numbers)[1])
    taken.update(slots.items())
    return slots


def _size(order: Order) -> int:
    longest = max(map(len, order.hostnames[:50]), default=0)
    return (longest + 3) * len(order.hostnames) * len(order.demand.terms)
