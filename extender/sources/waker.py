"""Waking pods. The scheduler retries a refused pod only on a cluster event, or after five minutes."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from weakref import WeakKeyDictionary

from extender.engine.core import Engine, Opening
from extender.engine.waiting import Waiter
from extender.kube.meta import identify
from extender.kube.pod import Pod
from extender.pacing import paced
from extender.sources.api import Api, ApiError, pod_path

log = logging.getLogger(__name__)

WOKEN_AT = "scheduler-extender/woken-at"
WAKES_PER_OPENING = 3
WAKES_PER_ROUND = 25
_ROUND = 0.5
_ROUND_WORK = 0.05  # Seconds of looking in a round, however many pods wait.
_FIRST_PAUSE, _MAX_PAUSE = 2.0, 120.0


@dataclass
class _Budget:
    """What keeps a pod that the scheduler cannot place, for reasons of its own, from being woken in a loop."""

    nodes: int = 0  # A hash of the last opening.
    wakes: int = WAKES_PER_OPENING
    pause: float = _FIRST_PAUSE
    not_before: float = 0.0
    nominated: str = ""
    must_try: bool = False  # It may have been refused in preempt before a restart; only asking again tells.

    def allows(self, opening: Opening) -> bool:
        if (nodes := hash(opening.nodes)) != self.nodes:
            self.nodes, self.wakes = nodes, WAKES_PER_OPENING
            if not opening.nodes:
                self.pause = _FIRST_PAUSE  # A busy cluster changes the set all the time; only this ends the backoff.
                self.not_before = min(self.not_before, time.monotonic() + _FIRST_PAUSE)
        return bool(opening.nodes or self.must_try) and self.wakes > 0 and time.monotonic() >= self.not_before

    def spend(self) -> None:
        self.wakes -= 1
        self.must_try = False
        self.not_before = time.monotonic() + self.pause
        self.pause = min(2 * self.pause, _MAX_PAUSE)


class Waker:
    def __init__(self, engine: Engine, api: Api, scheduler_names: Collection[str], results: Counter[str]) -> None:
        self._engine, self._api, self._cluster = engine, api, engine.cluster
        self._scheduler_names = scheduler_names
        self._results = results
        self._budgets: WeakKeyDictionary[Waiter, _Budget] = WeakKeyDictionary()
        self._last_error: int | None = None

    async def run(self) -> None:
        await paced(self._adopt())
        queue: list[Waiter] = []
        while True:
            await asyncio.sleep(_ROUND)
            if not queue:
                self._engine.waiting.prune()
                queue = sorted(
                    self._engine.waiting.waiters.values(), key=lambda waiter: (waiter.pod.priority, -waiter.asked)
                )
            due: list[tuple[Waiter, Opening]] = []
            await paced(self._look(queue, due))
            claims: Counter[str] = Counter()
            await asyncio.gather(*(self._wake(waiter, opening, claims) for waiter, opening in due))

    def _adopt(self) -> Iterator[None]:
        """Take on the pods that an earlier process may have refused."""
        priorities: set[int] = set()
        for name in list(self._cluster.nodes.rows):
            priorities.update(pod.priority for pod in self._cluster.pods_on(name).values())
            yield
        lowest = min(priorities, default=None)
        for pod in list(self._cluster.pending.values()):
            if pod.uid not in self._engine.waiting.waiters and self._may_be_ours(pod):
                self._budgets[self._engine.waiting.add(pod)] = _Budget(
                    must_try=lowest is not None and lowest < pod.priority
                )
            yield

    def _may_be_ours(self, pod: Pod) -> bool:
        try:
            conditions = pod.document["status"]["conditions"]
            (message,) = (each.get("message", "") for each in conditions if each.get("reason") == "Unschedulable")
        except (KeyError, TypeError, ValueError):
            return False
        if self._scheduler_names:
            return pod.scheduler_name in self._scheduler_names
        reasons = ["(rule ", *(rule.reason("") for rule in self._engine.policy.filters if rule.message)]
        known = pod.scheduler_name in ("default-scheduler", *self._engine.scheduler_names)
        return known or any(reason in str(message) for reason in reasons)

    def _look(self, queue: list[Waiter], due: list[tuple[Waiter, Opening]]) -> Iterator[None]:
        """Go on through the queue until the round's time or wakes are used up."""
        spent = 0.0
        while queue and spent < _ROUND_WORK and len(due) < WAKES_PER_ROUND:
            waiter = queue.pop()
            pod = waiter.pod
            current = self._engine.waiting.waiters.get(pod.uid) is waiter and pod.uid in self._cluster.pending
            ours = not self._scheduler_names or pod.scheduler_name in self._scheduler_names
            if current and ours and waiter.wakeable and pod.uid not in self._cluster.reserved:
                started = time.perf_counter()
                opening = self._engine.opening(waiter)
                if self._budgets.setdefault(waiter, _Budget()).allows(opening):
                    due.append((waiter, opening))
                spent += time.perf_counter() - started
            yield

    async def _wake(self, waiter: Waiter, opening: Opening, claims: Counter[str]) -> None:
        """Through pods/status, since the right to patch pods would also allow changing their images."""
        budget = self._budgets[waiter]
        if not (pod := self._cluster.pending.get(waiter.pod.uid)):
            return
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        patch: dict[str, Any] = {"metadata": {"uid": pod.uid, "annotations": {WOKEN_AT: now}}}
        fields = {"pod": str(pod)}
        # The scheduler tries a nominated node first, whatever sample it would take. Preemption's nomination stays.
        if opening.to_nominate and pod.nominated_node in ("", budget.nominated):
            node = budget.nominated = fields["nominated"] = min(opening.to_nominate, key=claims.__getitem__)
            claims[node] += 1
            patch["status"] = {"nominatedNodeName": node}
            patch["metadata"]["resourceVersion"] = identify(pod.raw).metadata.resource_version
        budget.spend()
        try:
            path = f"{pod_path(pod.namespace, pod.name)}/status"
            await self._api.call("PATCH", path, body=patch, timeout=5, right="patch pods/status")
        except ApiError as error:
            if error.status not in (404, 409):
                self._results["error"] += 1
                budget.wakes += not error.status  # It was not woken, so an outage must not use up its wakes.
                if self._last_error != error.status:
                    log.warning("cannot wake pods", extra=fields | {"cause": str(error)})
                self._last_error = error.status
        else:
            self._results["success"] += 1
            self._last_error = None
            log.info("woke pod", extra=fields)
