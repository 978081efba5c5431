"""Finding a node for every member, with no eviction."""

from collections.abc import Iterable, Sequence

from extender.engine.filtering import summarize
from extender.engine.gangs.search import Domain, Placement, Search, Steps, Trial
from extender.engine.gangs.survey import Survey, shape
from extender.kube.pod import Pod
from extender.support.text import count

_ORDERS = 3


def place(search: Search, survey: Survey) -> Steps[Placement | None]:
    """In the best tier, at the narrowest level, in the fullest domain that holds the gang."""
    request = search.request
    # A domain with room for the surplus members too comes first, since they will have to join the others.
    for wanted in dict.fromkeys([len(request.members), request.needed]):
        for tier in survey.tiers():
            for level in (*request.levels.preferred, request.levels.required):
                yield from search.step()
                for domain in survey.fitting(level, wanted, tier):
                    if trial := (yield from place_in(search, domain, survey.members, wanted)):
                        return trial.placement
    return None


def place_in(
    search: Search, domain: Domain, members: Sequence[Pod], wanted: int, victims: Iterable[Pod] = ()
) -> Steps[Trial | None]:
    """An early member may take the only node that suits a later one, so the one that is left over then goes first."""
    for attempt in range(_ORDERS):
        trial = Trial(search, domain, victims, scored=not attempt)
        left_over = yield from _fill(trial, members, len(members) - wanted)
        if len(trial.members) >= wanted:
            return trial
        if _alike(left_over[0], members[0]):
            break
        members = [left_over[0], *(pod for pod in members if pod is not left_over[0])]
    return None


def nearest_miss(search: Search, survey: Survey) -> Steps[str]:
    """For a person: how far the gang gets where it gets furthest, and what stops the next member."""
    required = search.request.levels.required
    if not (domain := next(survey.nearest_first(0), None)):
        has_label = not required or required in search.cluster.nodes.label_keys
        return "no node suits its members" if has_label else f"no node has the label {required}"
    trial = Trial(search, domain)
    left_over = yield from _fill(trial, survey.members, len(survey.members))
    where = f"the nearest, {domain.name}, has" if domain.name else "the cluster has"
    miss = f"{where} room for {len(trial.members)} of {count(search.request.needed, 'member')}"
    if not left_over:
        return miss
    return f"{miss}; {left_over[0].name} then finds {summarize(search.schedulable(left_over[0], trial.view).enforced)}"


def _fill(trial: Trial, members: Sequence[Pod], spare: int) -> Steps[list[Pod]]:
    """Returns the members that found no node. It gives up once there are more than `spare`."""
    left_over: list[Pod] = []
    later: list[Pod] = []  # Their pod affinity may be for a member that is yet to be placed.
    for first_pass, pods in ((True, members), (False, later)):
        for pod in pods:
            yield from trial.search.step()
            if not trial.place(pod):
                (later if first_pass and pod.neighbours.affinity else left_over).append(pod)
                if len(left_over) > spare:
                    return left_over
    return left_over


def _alike(one: Pod, other: Pod) -> bool:
    """Whether putting one ahead of the other is pointless. Labels may decide which rules apply."""
    return one is other or (shape(one), one.labels, one.claims) == (shape(other), other.labels, other.claims)
