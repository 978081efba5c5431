"""The race between one pod's bind call and the call in which the next pod's nodes are scored."""

import asyncio
import math

import numpy as np

from extender.cache.columns import Array
from extender.kube.pod import Pod
from extender.scheduling.unschedulable import row_set
from extender.support.clock import Clock, wait_until

_WAIT = 0.05
_WAIT_BEFORE_SHORTLIST = 0.2
_RACE_LASTS = 0.25
_PAUSE = 60  # After a wait in vain. Pods that never reach bind could otherwise hold up every second call.


class BindRace:
    """Owns the knowledge of whether the pod last scored has had its bind call.

    The scheduler binds in the background, so the next pod can be scored before that call comes. Among equal nodes, a
    policy that packs would then open a second one. So a tie waits a moment for the bind call.

    With a shortlist the nodes are scored in filter, and nothing later can bring back one that was left out. So there
    a call waits, tie or not. Neither waits unless it offers a node to which the last pod could go, and a scheduler that
    samples nodes seldom offers one twice running.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._uid = ""  # Of the pod last scored, until its bind call comes.
        self._rows: Array = np.zeros(0, np.intp)  # The nodes to which it could go.
        self._scored = self._paused_until = 0.0
        self._came = asyncio.Event()

    def scored(self, pod: Pod, rows: Array) -> None:
        # The scheduler can take minutes to bind volumes or to allocate devices, and calls bind only afterwards.
        self._uid, self._scored = "" if pod.claims or pod.resource_claims else pod.uid, self._clock()
        self._rows = rows
        self._came.clear()

    def bind_came(self, uid: str) -> None:
        self._paused_until = min(self._paused_until, self._clock() + _PAUSE)
        if uid == self._uid:
            self._uid = ""
            self._came.set()

    async def wait_before_shortlist(self, offered: Array) -> bool:
        """True if it has waited, so that the cluster may have changed."""
        if not self._could_go_to(offered):
            return False
        await self._wait(_WAIT_BEFORE_SHORTLIST)
        return True

    async def wait_if_tied(self, pod: Pod, offered: Array, scores: Array) -> bool:
        """The same for a prioritize call."""
        if self._uid == pod.uid or not self._could_go_to(offered) or np.count_nonzero(scores == scores.max()) < 2:
            return False
        await self._wait(_WAIT)
        return True

    def _could_go_to(self, rows: Array) -> bool:
        is_due = self._uid and self._paused_until < self._clock() < self._scored + _RACE_LASTS
        return bool(is_due and row_set(rows) & row_set(self._rows))

    async def _wait(self, seconds: float) -> None:
        if not await wait_until(self._clock, self._clock() + seconds, self._came):
            self._paused_until = math.inf  # Until some bind call shows that the caller has a bindVerb.
