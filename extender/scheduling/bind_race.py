"""The race between one pod's bind call and the call in which the next pod's nodes are scored."""

import asyncio
import math

import numpy as np

from extender.cache.columns import Array
from extender.kube.pod import Pod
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
    every call waits, tie or not.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._uid = ""  # Of the pod last scored, until its bind call comes.
        self._scored = self._paused_until = 0.0
        self._came = asyncio.Event()

    def scored(self, pod: Pod) -> None:
        # The scheduler can take minutes to bind volumes or to allocate devices, and calls bind only afterwards.
        self._uid, self._scored = "" if pod.claims or pod.resource_claims else pod.uid, self._clock()
        self._came.clear()

    def bind_came(self, uid: str) -> None:
        self._paused_until = min(self._paused_until, self._clock() + _PAUSE)
        if uid == self._uid:
            self._uid = ""
            self._came.set()

    def could_break_tie(self, pod: Pod, scores: Array) -> bool:
        if self._uid == pod.uid or not self._is_on():
            return False
        return bool(np.count_nonzero(scores == scores.max(initial=0)) > 1)

    async def wait(self, seconds: float = _WAIT) -> None:
        if not await wait_until(self._clock, self._clock() + seconds, self._came):
            self._paused_until = math.inf  # Until some bind call shows that the caller has a bindVerb.

    async def wait_before_shortlist(self) -> None:
        if self._is_on():
            await self.wait(_WAIT_BEFORE_SHORTLIST)

    def _is_on(self) -> bool:
        return bool(self._uid) and self._paused_until < self._clock() < self._scored + _RACE_LASTS
