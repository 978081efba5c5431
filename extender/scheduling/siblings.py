"""The two waits that a rule needs if one pod's place opens nodes to its siblings, the other pods of its controller."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from extender.cache.view import View
from extender.engine.filtering import FilterResult, rules_holding
from extender.kube.pod import Pod
from extender.rules.base import Filter
from extender.scheduling.extender import Extender
from extender.scheduling.reservations import State
from extender.support.caching import SizedCache
from extender.support.clock import wait_until

_BIND_CALL_WAIT = 0.1
_RACE_LASTS = 0.5
_ENTRY_BYTES = 1200
BINDING_WAIT = 0.4


class _Passed(NamedTuple):
    uid: str
    time: float
    bind_came: asyncio.Event


class Siblings:
    """Owns the knowledge of whether the pod that last passed filter in each workload has had its bind call."""

    def __init__(self, extender: Extender) -> None:
        self._extender, self._cluster = extender, extender.cluster
        self._passed: SizedCache[str, _Passed] = SizedCache(64 * _ENTRY_BYTES)  # By the controller's UID.
        self._paused = False

    def filtered(self, pod: Pod, result: FilterResult) -> None:
        # The scheduler can take minutes to bind a pod's volumes, and such a pod is held from filter on.
        if not pod.claims and self._rules(pod) and result.passing.any():
            passed = _Passed(pod.uid, self._cluster.clock(), asyncio.Event())
            self._passed.remember(pod.owner_uid, passed, _ENTRY_BYTES + len(pod.owner_uid))

    def bind_came(self, uid: str) -> None:
        self._paused = False
        for owner, passed in [each for each in self._passed.items() if each[1].uid == uid]:
            self._passed.forget(owner)
            passed.bind_came.set()

    async def wait_for_bind_call(self, pod: Pod) -> bool:
        """Before a filter call. True if it has waited, so that the cluster may have changed.

        The scheduler binds in the background, so it filters the next pod before the last one's bind call has come. That
        pod would be sent outside a set which its sibling has just opened, and stay there. So it waits a moment.
        """
        last, clock = self._passed.get(pod.owner_uid), self._cluster.clock
        if not last or last.uid == pod.uid or self._paused or clock() > last.time + _RACE_LASTS:
            return False
        # A scheduler without bindVerb sends no bind calls. So after a wait in vain, nobody waits until one has come.
        self._paused = not await wait_until(clock, clock() + _BIND_CALL_WAIT, last.bind_came)
        return True

    def relied_on(self, pod: Pod, node: str) -> set[str]:
        """The UIDs of the siblings whose Bindings are under way, and without which the pod would not pass on a node.

        Such a Binding may yet fail. Had the pod's own been written by then, the rule would be broken for good. So the
        pod takes its room at once, but is written only after they have succeeded.
        """
        if not (rules := self._rules(pod)):
            return set()
        binding = [each.pod for each in self._extender.reservations.in_state(State.BINDING) if each.pod.uid != pod.uid]
        known = self._cluster.nodes.rows
        siblings = [each for each in binding if each.owner_uid == pod.owner_uid and each.node_name in known]
        if not siblings or node not in known:
            return set()
        view = self._extender.view_for(pod, View.of(self._cluster, [node]))
        uids: set[str] = set()
        for rule in rules:
            with suppress(Exception):  # It fails among the filters too, where its failurePolicy is applied.
                uids.update(each.uid for each in rule.relied_on(pod, view, siblings))
        return uids

    def _rules(self, pod: Pod) -> list[Filter]:
        policy = self._extender.policy
        # The scheduler has placed all of a scheduling group at once, and bind holds none of it to a limit.
        if not policy.relying_on_siblings or pod.scheduling_group:
            return []
        return list(rules_holding(policy, policy.relying_on_siblings, pod, View.of(self._cluster, [])))
