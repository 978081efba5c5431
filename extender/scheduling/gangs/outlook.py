"""For `explain` and `test`: what a pod's gang waits for, or where it would go."""

from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from extender.cache.closure import GangKey
from extender.engine.gangs.placing import nearest_miss
from extender.engine.gangs.search import Placement, Stale, Steps
from extender.kube.pod import Pod
from extender.rules.gangs.spelling import Membership
from extender.scheduling.gangs.gang import TOO_SLOW, Member, State, Status
from extender.scheduling.gangs.planning import find_plan
from extender.scheduling.gangs.roster import Roster, no_room, roster
from extender.support.cpu_limit import OutOfTime
from extender.support.text import count, some

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


class Outlook(NamedTuple):
    gang: GangKey
    size: int
    status: Status
    placement: Placement | None = None


def outlook(extender: "Extender", pod: Pod) -> Steps[Outlook | None]:
    """A question. None for a pod that is no member, or already has a node."""
    settings, cluster = extender.policy.gangs, extender.cluster
    membership = settings and not pod.node_name and settings.membership(pod, cluster.namespace(pod.namespace))
    if not (settings and membership):
        return None
    key, gang = membership.gang, extender.gangs.by_key.get(membership.gang)
    if gang and (plan := gang.plan):
        return Outlook(key, gang.size, gang.status, Placement(plan.domain, plan.members, plan.victims))
    if gang and pod.uid in gang.members and cluster.clock() < gang.backoff.not_before:
        return Outlook(key, gang.size, gang.status)
    members = yield from _members(extender, pod, membership)
    if extender.policy.gangs is not settings:
        return None
    found = roster(settings, cluster, key, members)
    try:
        if found.status.state is State.GATHERING and len(members) == 1 and not pod.gated:
            return (yield from _with_copies(extender, members[0], found))
        return (yield from _planned(extender, key, found))
    except Stale:
        return Outlook(key, found.size, found.status)
    except OutOfTime:
        return Outlook(key, found.size, TOO_SLOW)


def add_to(explanation: dict[str, Any], extender: "Extender", pod: Pod, found: Outlook) -> None:
    """As in filter, a member then fits its planned node alone, or none."""
    status, placement, rule = found.status, found.placement, extender.policy.gang_filter
    members, victims = (placement.members, placement.victims) if placement else ({}, {})
    explanation["gang"] = {
        "name": found.gang[1],
        "size": found.size,
        "state": status.state.value,
        "reason": status.sentence(found.gang),
        "detail": status.detail,
        "domain": placement.domain.name if placement else "",
        "members": dict(sorted((each.name, each.node_name) for each in members.values())),
        "victims": sorted(map(str, victims.values())),
    }
    if not rule or status.state is State.WHOLE:
        return
    note = f"{status.sentence(found.gang)}{': ' if status.detail else ''}{status.detail}"
    explanation["notes"].insert(0, f"{'But for Audit, its' if rule.audit else 'Its'} {note}.")
    planned = members[pod.uid].node_name if pod.uid in members and status.state is not State.CLEARING else None
    text = "were not planned for this member" if planned else f"were withheld: {status.sentence(found.gang)}"
    refusal = {"rule": rule.name, "reason": rule.reason(f"node(s) {text}"), "mode": rule.effective_mode}
    for name in explanation["fits"]:
        if name != planned:
            node = explanation["nodes"][name]
            node["refusals"].append(refusal)
            if not rule.audit:
                explanation["nodes"][name] = {"refusals": node["refusals"]}
    if not rule.audit:
        explanation["fits"] = explanation["best"] = [name for name in explanation["fits"] if name == planned]


def _members(extender: "Extender", pod: Pod, membership: Membership) -> Steps[list[Member]]:
    """The pod replaces any pending one of its name, since it may come from a file."""
    settings, cluster, members = extender.gangs.settings, extender.cluster, [Member(pod, membership)]
    for index, each in enumerate([each for each in cluster.pending.values() if each.namespace == pod.namespace]):
        ours = each.scheduler_name in (pod.scheduler_name, *extender.scheduler_names)
        if ours and each.name != pod.name and not each.terminating and each.uid not in cluster.assumed:
            other = settings.membership(each, cluster.namespace(each.namespace))
            if other and other.gang == membership.gang:
                members.append(Member(each, other))
        if index % 200 == 199:
            yield
    return members


def _planned(extender: "Extender", key: GangKey, found: Roster) -> Steps[Outlook]:
    if not found.request:
        return Outlook(key, found.size, found.status)
    search, survey, placement = yield from find_plan(extender, found.request)
    if not placement:
        detail = yield from nearest_miss(search, survey)
        if (closure := extender.cluster.closure) and closure.gang == key:
            detail += f"; {count(len(closure.nodes), 'node')} are kept for it"
        return Outlook(key, found.size, no_room(found.request, found.size)._replace(detail=detail))
    nodes = count(len({each.node_name for each in placement.members.values()}), "node")
    detail = f"{count(len(placement.members), 'member')} on {nodes}"
    detail += f" in {placement.domain.name}" if placement.domain.name else ""
    if placement.victims:
        detail += f", in place of {some(sorted(map(str, placement.victims.values())))}"
        return Outlook(key, found.size, Status(State.CLEARING, "can start by preempting", detail), placement)
    return Outlook(key, found.size, Status(State.PLANNED, "can start", detail), placement)


def _with_copies(extender: "Extender", member: Member, found: Roster) -> Steps[Outlook]:
    """One pod, as from a Job's template, cannot start. Whoever asks wants to know whether a gang of them could."""
    pod, key = member.pod, member.membership.gang
    copies = [replace(pod, uid=f"{pod.uid}-{index}", name=f"{pod.name}-{index}") for index in range(found.size)]
    whole = roster(extender.gangs.settings, extender.cluster, key, [Member(each, member.membership) for each in copies])
    would = (yield from _planned(extender, key, whole)).status
    detail = f"{found.status.detail}. With {found.size} like this one, it {would.cause}: {would.detail}"
    return Outlook(key, found.size, found.status._replace(detail=detail))
