"""The promises that a run must keep. A check takes a record and its steps, and yields a Violation for each breach."""

from collections import defaultdict
from typing import NamedTuple

from tests.chaos.gangs import could_ever_fit, further_plans, gangs_in, lost_its_plan, zones_of, zones_with_room
from tests.chaos.policy import LIMITS, PROTECTED_APPS
from tests.chaos.preemptions import cause_to_repeat, preemptions
from tests.chaos.state import replay


class Violation(NamedTuple):
    text: str
    names: set[str]  # The pods and nodes whose changes explain it,
    since: float  # from this time
    until: float  # to this one.


def broken_limits(record, steps):
    """No Binding takes a node past its CPUs, or an app past a PodLimit."""
    for step in steps:
        if (pod := step.bound) and pod.node in step.before.nodes:
            for obstacle in step.before.obstacles(pod, pod.node):
                names = {pod.node} | {each.name for each in step.after.pods.values() if each.app == pod.app}
                now = step.change.time
                yield Violation(f"{pod.name} was bound to {pod.node}, where {obstacle}", names, now - 15, now)


def protected_evictions(record, steps):
    for step in steps:
        if (pod := step.evicted) and pod.app in PROTECTED_APPS:
            preemptor, now = record.preemptors.get(pod.name, "an unknown pod"), step.change.time
            yield Violation(f"{pod.name} was evicted for {preemptor}", {pod.node, preemptor}, now - 5, now)


def repeat_evictions(record, steps):
    """A pod or a gang that has evicted for a place evicts again only if it has rightly lost that place."""
    for again in preemptions(record, steps):
        if (first := again.previous) and not cause_to_repeat(again, steps):
            earlier = ", ".join(each.name for each in first.victims)
            times = steps[first.start].change.time - 1, steps[again.start].change.time + 1
            alike = {each.name for each in steps[again.start].after.pods.values() if each.app == again.pod.app}
            rivals = alike if any(limit.app == again.pod.app for limit in LIMITS) else {again.pod.name}
            for victim in again.victims:
                text = f"{again.pod.name} evicted {victim.name} on {again.node}, after {earlier} on {first.node}"
                yield Violation(text, {first.node, victim.name, *rivals}, *times)
    for member, between in further_plans(record, steps):
        if not lost_its_plan(member, between):
            first, victim = between[0].change.object, between[-1].evicted
            text = f"{member.gang} evicted {victim.name} on {victim.node}, after a plan that evicted {first.name}"
            names = {first.node, victim.node, *(each.name for each in gangs_in(between[-1].after)[member.gang])}
            yield Violation(text, names, between[0].change.time - 1, between[-1].change.time + 1)


def stranded_pods(record, steps):
    """At the end, no pod is pending that some node would take, with or without preemption."""
    end = steps[-1]
    for pod in end.after.pods.values():
        if not pod.node and not pod.gang and (places := end.after.places_for(pod)):
            text = f"{pod.name} is pending, and has a place on {', '.join(places)}"
            if nominees := [each.name for each in end.after.pods.values() if each.nominated in places]:
                text += f"; nominated there: {', '.join(nominees)}"
            yield Violation(text, {pod.name, *nominees}, 0, end.change.time)
    # A gang whose plan fails after it has evicted does not evict again for longer than a run lasts.
    evicting = {record.preemptors.get(step.evicted.name, "").rpartition("-")[0] for step in steps if step.evicted}
    for name, members in gangs_in(end.after).items():
        if zones := zones_with_room(members, end.after, by_preemption=not evicting & {name, ""}):
            text = f"the gang {name} is pending, and has room in the zone {', '.join(zones)}"
            yield Violation(text, {each.name for each in members}, 0, end.change.time)


def broken_gangs(record, steps):
    """A gang starts only once it is complete, keeps to one zone, and takes nothing if it could never fit."""
    existed, pods = defaultdict(set), {}
    for step in steps:
        if gang := getattr(step.change.object, "gang", ""):
            existed[gang].add(step.change.object.name)
            pods[step.change.object.name] = step.change.object
        texts = []
        if (pod := step.bound) and pod.gang:
            if (count := len(existed[pod.gang])) < pod.gang_size:
                texts.append(
                    f"{pod.name} was bound when only {count} of its gang's {pod.gang_size} members had existed"
                )
            elif not could_ever_fit(pod, steps):
                texts.append(f"{pod.name} was bound, though no zone could hold its gang")
            elif (zones := zones_of(gangs_in(step.before)[pod.gang], step.before)) and zones_of(
                [pod], step.after
            ) - zones:
                texts.append(f"{pod.name} was bound to {pod.node}, outside the zone of its gang")
        elif (
            step.evicted
            and (pod := pods.get(record.preemptors.get(step.evicted.name)))
            and not could_ever_fit(pod, steps)
        ):
            texts.append(f"{step.evicted.name} was evicted for {pod.name}, though no zone could hold its gang")
        for text in texts:
            yield Violation(text, existed[pod.gang], step.change.time - 15, step.change.time)


CHECKS = [broken_limits, protected_evictions, repeat_evictions, stranded_pods, broken_gangs]


def judge(record):
    """Returns counts of what happened, and each check's violations."""
    steps = replay(record)
    victims = [step.evicted.name for step in steps if step.evicted]
    justified = [each for each in preemptions(record, steps) if each.previous and cause_to_repeat(each, steps)]
    counts = {
        "binds": sum(bool(step.bound) for step in steps),
        "evictions": len(victims),
        "unattributed": sum(name not in record.preemptors for name in victims),
        "justified_repeats": sum(len(each.victims) for each in justified),
        "justified_gang_repeats": sum(lost_its_plan(*each) for each in further_plans(record, steps)),
        "gang_binds": sum(bool(step.bound and step.bound.gang) for step in steps),
    }
    return counts, {check.__name__: list(check(record, steps)) for check in CHECKS}
