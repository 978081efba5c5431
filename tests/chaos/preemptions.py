"""Groups a record's evictions into preemptions, and says whether a pod had cause to preempt again."""

from dataclasses import dataclass

from tests.chaos.policy import LIMITS
from tests.chaos.record import Pod
from tests.chaos.state import Step

BIND_TIMEOUT = 10  # The httpTimeout that `extender scheduler-config` writes.


@dataclass
class Preemption:
    """The victims that made one place for one pod."""

    pod: Pod
    node: str
    chosen: int  # The first step that shows that the scheduler has chosen the node.
    start: int  # The step of the first eviction.
    victims: list[Pod]
    previous: "Preemption | None"


def preemptions(record, steps):
    found, latest = [], {}
    pods = {change.object.name: change.object for change in record.changes}
    for index, step in enumerate(steps):
        # A victim whose own bind was still under way has no node in the record, and has lost no work.
        if (victim := step.evicted) and victim.node and (name := record.preemptors.get(victim.name)):
            if pods[name].gang:
                continue  # It evicts for its whole gang, which is judged as one.
            last = latest.get(name)
            if last and last.node == victim.node and _is_under_way(last, steps[last.start : index + 1]):
                last.victims.append(victim)
            else:
                chosen = _chosen(name, victim, steps, range(last.start + 1 if last else 0, index + 1))
                latest[name] = Preemption(pods[name], victim.node, chosen, index, [victim], last)
                found.append(latest[name])
    return found


def _chosen(name, victim, steps, indices):
    """The scheduler evicts in the background. By the time a victim ends, it may have nominated this pod and others."""
    marked = next(i for i in indices if (obj := steps[i].change.object).name == victim.name and obj.preempted)
    nominations = [i for i in indices if (pod := steps[i].nominated) and pod.name == name]
    if nominations and (step := steps[nominations[-1]]).nominated.nominated == victim.node and not step.woken:
        return min(marked, nominations[-1])
    return marked


def _is_under_way(preemption, since):
    """The scheduler deletes a preemption's victims one by one, and a pause can fall between two of them."""
    if any(victim.name in since[-1].before.pods for victim in preemption.victims):
        return True
    too_few = sum(victim.cpu for victim in preemption.victims) < preemption.pod.cpu
    return too_few and not any(step.bound and step.bound.node == preemption.node for step in since)


def cause_to_repeat(again, steps):
    """How the pod rightly lost the place that its previous preemption made; None if it did not."""
    pod, node = again.pod, again.previous.node
    between = steps[again.previous.chosen : again.start + 1]
    if not all(step.after.is_open(node) for step in between):
        return "its node was deleted or cordoned"
    if not any(step.after.pods.get(pod.name, pod).nominated == node for step in between):
        return "the scheduler ended before it had written the nomination"
    for step in between:
        # The scheduler withdraws the lower nominations on a node where it preempts, even if there is room for all.
        if (rival := step.nominated) and rival.priority > pod.priority and _competes(step.after, rival, pod, node):
            return f"{rival.name}, of higher priority, was nominated to its place"
    under_way = _binds_under_way(steps, again.start)
    for index, step in enumerate(between, again.previous.chosen):
        if step.before.pods.get(pod.name, pod).nominated == node != step.after.pods.get(pod.name, pod).nominated:
            under_way += _binds_under_way(steps, index)  # One of these may be why the nomination was cleared.
    for step in between + under_way:
        if (rival := step.bound) and rival.priority > pod.priority and _takes_place(step, again.previous):
            return f"{rival.name}, of higher priority, took its place"
    return None


def _competes(state, rival, pod, node):
    domains = [state.domain(node, limit.topology_key) for limit in LIMITS if limit.app == pod.app == rival.app]
    return rival.nominated in {node}.union(*domains)


def _binds_under_way(steps, index):
    """The binds that soon follow a step, as if they had come before it.

    The scheduler counts a pod on its node from the moment it chooses, and the record only from the Binding.
    """
    now = steps[index]
    state, early = now.before, []
    for step in steps[index:]:
        if step.bound and step.bound.name in state.pods and step.change.time <= now.change.time + BIND_TIMEOUT:
            early.append(Step(step.change, state, state := state.after(step.change)))
    return early


def _takes_place(step, preemption):
    """Whether the preemptor fitted before a step and not after it, beside the nominees that it cannot displace.

    It may have counted on other terminating pods than its victims, but the scheduler does not make it wait for them.
    """
    pod, node, victims = preemption.pod, preemption.node, {each.name for each in preemption.victims}

    def fits(state, gone):
        nominees = [each for each in state.pods.values() if each.nominated and each.priority >= pod.priority]
        return node in state.nodes and not state.obstacles(pod, node, without=gone, nominees=nominees)

    views = (lambda other: other.name in victims, lambda other: other.terminating)
    return any(fits(step.before, gone) and not fits(step.after, gone) for gone in views)
