"""Going through a recording. Every call is judged on the snapshot as it is: none changes it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from extender.cache.cluster import Cluster
from extender.engine.preemption.decision import Preemption
from extender.kube.pod import Pod
from extender.policy.load import load_policy
from extender.policy.schema import Policy
from extender.protocol.calls import InvalidCall, read_nodes_call, read_preempt_call
from extender.protocol.recording import Call, read_calls
from extender.scheduling.extender import Extender
from extender.support.errors import ExtenderError
from extender.support.pacing import at_once
from extender.support.text import count, some
from extender.tools import offline
from extender.tools.diff.changes import Change, Shift, compare
from extender.tools.diff.decisions import Decision, decide, recorded_best, recorded_filter, recorded_victims

_SETTINGS = {"outranked": "costs", "budget": "disruptionBudgets"}


@dataclass
class _Filtered:
    """The last filter call. The scheduler has one pod in hand at a time, so a prioritize call for it comes next."""

    uid: str
    line: int
    names: list[str]
    old: Decision
    new: Decision


class Comparison:
    def __init__(
        self, recording: Path, snapshots: Sequence[Path], new: Policy, old: Policy | None, warn: Callable[[str], None]
    ) -> None:
        """Without `old`, against the recorded replies or, if the first call has none, the default policy."""
        self.changes: dict[str, Change] = {}  # By pod: the gravest among its calls.
        self.pods: set[str] = set()
        self.calls = 0
        self._unknown: set[str] = set()
        self._members: set[str] = set()
        self._stale = 0
        self._last: _Filtered | None = None

        calls = (call for call in read_calls(recording, warn) if call.verb != "bind")
        if not (first := next(calls, None)):
            raise ExtenderError(f"{recording} has no filter, prioritize or preempt call")
        self.recorded = old is None and first.response not in (None, b"null")
        self._now = first.time or time.time()
        self._cluster = Cluster(lambda: self._now)
        self._new, self._old = Extender(new, self._cluster), Extender(old or load_policy(None), self._cluster)
        at_once(offline.load(self._cluster, snapshots))

        for call in chain([first], calls):
            try:
                (self._preempt if call.verb == "preempt" else self._place)(call)
            except InvalidCall as error:
                raise ExtenderError(f"{recording}:{call.line}: {error}") from None
        if self._unknown:
            nodes = some(sorted(self._unknown))
            warn(f"left out {count(len(self._unknown), 'node')} that the snapshot does not have: {nodes}")
        if self._members:
            members = some(sorted(self._members))
            warn(f"left out {count(len(self._members), 'gang member')}, as diff does not plan gangs: {members}")
        if self._stale:
            warn(f"the snapshot lacks victims that the scheduler proposed in {count(self._stale, 'preempt call')}")
        if not self.calls:
            cause = "they are all about members of gangs" if self._members else "give --against"
            cause = "is the snapshot of the same cluster?" if self._unknown else cause
            raise ExtenderError(f"no call in {recording} could be compared: {cause}")
        if any(rule.queries() for each in (self._new, self._old) for rule in each.policy.rules):
            warn("a snapshot holds no metrics, so rules that read Prometheus follow their failurePolicy")

    def _place(self, call: Call) -> None:
        pod, offer, _ = read_nodes_call(call.body, self._cluster)
        if self._left_out(pod):
            return
        names, last = offer.view.names(), self._last
        self._unknown.update(offer.unknown)
        if call.verb == "prioritize" and last and last.uid == pod.uid:
            if self.recorded:
                last.old.best = recorded_best(call.response or b"", last.names, last.old.passing)
                self._compare(pod, last)
            return
        self._go_to(call, pod)
        view = offer.view.afresh()
        new = decide(self._new, pod, view)
        old = recorded_filter(call.response or b"", names) if self.recorded else decide(self._old, pod, view)
        self._last = _Filtered(pod.uid, call.line, names, old, new) if old and names else None
        if self._last:
            self.calls += 1
            self._compare(pod, self._last)

    def _compare(self, pod: Pod, filtered: _Filtered) -> None:
        change = Change(str(pod), filtered.line)
        compare(change, filtered.names, filtered.old, filtered.new, drifted=self.recorded)
        self._keep(change)

    def _preempt(self, call: Call) -> None:
        pod, proposals = read_preempt_call(call.body)
        if self._left_out(pod):
            return
        self._unknown |= proposals.keys() - self._cluster.nodes.rows.keys()
        self._go_to(call, pod)
        new = self._new.preemption(pod, proposals)
        old = None if self.recorded else self._old.preemption(pod, proposals)
        before = recorded_victims(call.response or b"") if old is None else _victims(old)
        stale = any(each.outcome == "invalid_victim" for each in new.candidates)
        self._stale += stale
        if before is None or (stale and self.recorded) or not proposals.keys() & self._cluster.nodes.rows.keys():
            return
        self.calls += 1
        change, after = Change(str(pod), call.line), _victims(new)
        if before != after:
            dropped = [each for each in new.candidates if each.node in before]
            dropped += [each for each in (old.candidates if old else ()) if each.node in after]
            rules = [_SETTINGS.get(each.outcome) or each.rule or each.cause for each in dropped if each.cause]
            change.victims = Shift(
                self._named(before), self._named(after), [*dict.fromkeys(rules or ["reselectVictims"])]
            )
        self._keep(change)

    def _left_out(self, pod: Pod) -> bool:
        """The answer for a member depends on the rest of its gang at that moment, which the snapshot lacks."""
        if is_member := self._new.is_gang_member(pod) or self._old.is_gang_member(pod):
            self._members.add(str(pod))
        return is_member

    def _named(self, victims: dict[str, list[str]]) -> dict[str, list[str]]:
        return {
            node: sorted(str(self._cluster.pods_on(node).get(uid, uid)) for uid in uids)
            for node, uids in sorted(victims.items())
        }

    def _go_to(self, call: Call, pod: Pod) -> None:
        self._now = call.time or pod.created or self._now

    def _keep(self, change: Change) -> None:
        self.pods.add(change.pod)
        known = self.changes.get(change.pod)
        if known and change.victims and not known.victims:
            known.victims = change.victims
        elif any(change.gravity) and not (known and known.gravity >= change.gravity):
            change.victims = change.victims or (known.victims if known else None)
            self.changes[change.pod] = change


def _victims(preemption: Preemption) -> dict[str, list[str]]:
    return {each.node: sorted(victim.uid for victim in each.victims) for each in preemption.chosen}
