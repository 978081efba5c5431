"""Choosing the nodes to keep for a gang that small pods would otherwise starve."""

from itertools import islice

import numpy as np

from extender.engine.gangs.placing import place_in
from extender.engine.gangs.search import Domain, Search, Steps
from extender.engine.gangs.survey import Survey
from extender.kube.pod import Pod

# Closing no more than the gang needs would let one long-running pod block it. Closing a whole zone, or the whole
# cluster where no topology is required, would stop everyone else.
_SPARE = 2
_MOST_PODS_REMOVED = 3000  # With more, a view would take too long to make, and the arithmetic has to do.
_MOST_DOMAINS = 20


def nodes_to_close(search: Search, survey: Survey) -> Steps[Domain | None]:
    """Of the domains that would hold the gang if they were empty, the one nearest to that, or enough of it."""
    members, needed = survey.members, search.request.needed
    view = search.view(survey.names)
    suits = np.zeros(len(view), bool)
    for pod in members[0], members[-1]:
        columns = search.schedulable(pod, view).columns
        suits |= ~np.any([each.values for rule, each in columns if not (rule.reads_pods or rule.audit)], axis=0)
    index = {name: each for each, name in enumerate(survey.names)}
    now, empty = survey.room(), np.floor(survey.room(survey.allocatable.__getitem__))
    for domain in islice(survey.nearest_first(needed, survey.allocatable.__getitem__), _MOST_DOMAINS):
        indices = [index[name] for name in domain.nodes if suits[index[name]]]
        indices.sort(key=lambda each: -now[each] / empty[each] if empty[each] else 1)
        enough = int(np.searchsorted(np.cumsum(empty[indices]), _SPARE * needed)) + 1
        # Members that repel each other, or a limit, may need a node each whatever their size.
        for size in dict.fromkeys([enough, max(enough, _SPARE * needed)]):
            part = Domain(domain.name, [survey.names[each] for each in indices[:size]], np.zeros(len(indices[:size])))
            leaving = yield from _leaving(search, part)
            if len(leaving) > _MOST_PODS_REMOVED or (yield from place_in(search, part, members, needed, leaving)):
                return part
    return None


def _leaving(search: Search, domain: Domain) -> Steps[list[Pod]]:
    """The pods that will not be replaced once they end. Exempt ones would be, and the gang's own stay."""
    cluster, policy, leaving = search.cluster, search.policy, []
    assert policy.gangs
    for name in domain.nodes:
        yield from search.step()
        for pod in cluster.pods_on(name).values():
            own = policy.gangs.gang_of_placed(pod, cluster) == search.request.gang
            if not (own or pod.owner_kind == "Node" or policy.exempts(pod, cluster.namespace(pod.namespace))):
                leaving.append(pod)
    return leaving
