"""Following up on what the watch has not shown by its deadline."""

import asyncio

from extender.apiserver.errors import ApiError
from extender.controllers.rounds import run_rounds
from extender.kube.pod import Pod
from extender.scheduling.binder import Binder
from extender.scheduling.evictions import PendingEviction
from extender.scheduling.extender import Extender
from extender.scheduling.reservations import State
from extender.sources.base import Source

_ROUND = 0.25
_READS_PER_ROUND = 10


class Confirmer:
    """The watch settles nearly all reservations and evictions. For the rest, this asks the API server."""

    def __init__(self, extender: Extender, source: Source, binder: Binder) -> None:
        self._extender, self._source, self._binder = extender, source, binder

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # Separate tasks, so that slow reads do not hold up the watch. Both tend to be in trouble together.
            tasks.create_task(run_rounds("watch", _ROUND, self.hurry_watch))
            tasks.create_task(run_rounds("evictions", _ROUND, self.confirm_evictions))
            tasks.create_task(run_rounds("reservations", _ROUND, self.confirm_reservations))

    async def hurry_watch(self) -> None:
        self._extender.expire()
        if self._extender.awaits_watch():
            self._source.catch_up()

    async def confirm_evictions(self) -> None:
        await asyncio.gather(*map(self._read_victims, self._extender.evictions.overdue()[:_READS_PER_ROUND]))

    async def confirm_reservations(self) -> None:
        unsettled = []
        for reservation in self._extender.reservations.overdue():
            if reservation.state is State.HELD:
                self._extender.reservations.release_hold(reservation.pod.uid)
            else:
                unsettled.append(reservation)
        await asyncio.gather(*map(self._binder.settle, unsettled[:_READS_PER_ROUND]))

    async def _read_victims(self, eviction: PendingEviction) -> None:
        evictions = self._extender.evictions
        try:
            if not eviction.node and (preemptor := await self._read(eviction.preemptor)):
                evictions.nominated(preemptor)
            # If the reply named several nodes and no nomination shows, the scheduler may have evicted on any.
            for node in list(eviction.victims):
                for victim in evictions.running(eviction, node):
                    if (now := await self._read(victim)) and not now.terminating:
                        break
                else:
                    evictions.evicted(eviction, node)
                    return
        except ApiError:
            evictions.unread(eviction)
            return
        self._extender.not_evicted(eviction)

    async def _read(self, pod: Pod) -> Pod | None:
        found = await self._source.fetch_pod(pod.namespace, pod.name)
        return found if found and found.uid == pod.uid and not found.finished else None
