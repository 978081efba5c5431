"""The promises about gangs, as plain questions about a record. Members of one gang are all alike."""

from collections import defaultdict

from tests.chaos.policy import BARRIER_TIMEOUT, PROTECTED_APPS, ZONE


def gangs_in(state):
    gangs = defaultdict(list)
    for pod in state.pods.values():
        if pod.gang and not pod.terminating:
            gangs[pod.gang].append(pod)
    return gangs


def zones_of(members, state):
    return {state.nodes[each.node].labels[ZONE] for each in members if each.node in state.nodes}


def could_ever_fit(pod, steps):
    """Whether some zone, at some time, would have held the pod's gang if it had been empty."""
    for step in steps:
        seats = defaultdict(int)
        for node in step.after.nodes.values():
            seats[node.labels[ZONE]] += node.cpu // pod.cpu
        if max(seats.values(), default=0) >= pod.gang_size:
            return True
    return False


def zones_with_room(members, state, *, by_preemption):
    """The zones that would take all the pending members now. There are none for a gang that is still incomplete."""
    pending, fixed = [each for each in members if not each.node], zones_of(members, state)
    if not pending or (not fixed and len(pending) < pending[0].gang_size):
        return []
    pod, seats = pending[0], defaultdict(int)

    def stays(other):
        return not by_preemption or other.priority >= pod.priority or other.app in PROTECTED_APPS

    for name in filter(state.is_open, state.nodes):
        used = sum(each.cpu for each in state.pods.values() if each.node == name and stays(each))
        seats[state.nodes[name].labels[ZONE]] += max(state.nodes[name].cpu - used, 0) // pod.cpu
    return [zone for zone, count in seats.items() if count >= len(pending) and (not fixed or zone in fixed)]


def further_plans(record, steps):
    """Yields a member that evicts for a gang's further plan, with the steps from the last plan's first victim on.

    The record does not show plans. But one plan keeps to one zone, and has no more victims than its gang has CPUs,
    beside those that make room for other pods which are nominated to its nodes and have yet to evict there.
    Another gang's plan holds its room before its members are nominated, so those count a little earlier.
    """
    pods, plans, marked = {change.object.name: change.object for change in record.changes}, {}, {}
    unmade = defaultdict(dict)  # By node and nominated pod: the CPUs for which nobody has been evicted.

    def other_pod(gang, node, earlier_nodes, index):
        """A node, and a waiting pod outside the gang that has had no victim of its own there."""
        waiting = [each.name for each in steps[index].before.pods.values() if not each.node and each.gang != gang]
        places = [(node, name) for name in waiting]
        for pod in _members_nominated_soon(record, steps, index):
            if pod.name in waiting and pod.nominated in (node, *earlier_nodes):
                unmade[pod.nominated].setdefault(pod.name, pod.cpu)
                places.append((pod.nominated, pod.name))
        return next(((node, name) for node, name in places if unmade[node].get(name, 0) > 0), None)

    for index, step in enumerate(steps):
        if getattr(step.change.object, "preempted", False):
            marked.setdefault(step.change.object.name, index)
        if pod := step.nominated:
            unmade[pod.nominated].setdefault(pod.name, pod.cpu)
        victim = step.evicted
        preemptor = victim and victim.node in step.before.nodes and pods.get(record.preemptors.get(victim.name))
        if not preemptor:
            continue
        lacking = unmade[victim.node]
        lacking[preemptor.name] = lacking.get(preemptor.name, preemptor.cpu) - victim.cpu
        if gang := preemptor.gang:
            zone = step.before.nodes[victim.node].labels[ZONE]
            start, planned_zone, nodes = plans.get(gang, (marked[victim.name], zone, []))
            is_extra = len(nodes) >= preemptor.cpu * preemptor.gang_size
            if zone == planned_zone and is_extra and (made_for := other_pod(gang, victim.node, nodes, index)):
                unmade[made_for[0]][made_for[1]] -= victim.cpu
            elif zone != planned_zone or is_extra:
                yield preemptor, steps[start : index + 1]
                start, nodes = marked[victim.name], []
            plans[gang] = start, zone, [*nodes, victim.node]


def _members_nominated_soon(record, steps, index):
    """The members that are nominated within a plan's time after a step, to a node where they never evict."""
    evicting = {(record.preemptors.get(step.evicted.name), step.evicted.node) for step in steps if step.evicted}
    soon = [step.nominated for step in steps[index:] if step.change.time <= steps[index].change.time + BARRIER_TIMEOUT]
    return [pod for pod in soon if pod and pod.gang and (pod.name, pod.nominated) not in evicting]


def lost_its_plan(member, steps):
    """Whether the gang lost a member, or one of its nodes was closed or went to a pod of higher priority."""
    nodes = set()
    for step in steps:
        changed, rival = step.change.object, step.bound or step.nominated
        places = {each.node or each.nominated for each in step.after.pods.values() if each.gang == member.gang}
        nodes |= places & step.after.nodes.keys()
        if (
            (getattr(changed, "gang", "") == member.gang and (changed.terminating or step.change.deleted))
            or not all(map(step.after.is_open, nodes))
            or (rival and rival.priority > member.priority and (rival.node or rival.nominated) in nodes)
        ):
            return True
    return False
