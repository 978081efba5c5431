"""The ledger of pods that count on a node, though the watch does not show them bound there.

    filter --> HELD --> bind --> BINDING --> accepted ------------------> BOUND
                |                 |   |                                    ^  |
                |        rejected |   +--> no clear answer --> IN_DOUBT ---+  |
                |                 |                             |    read:    |
       deadline |                 |               read: no node |    bound    | read: gone
                v                 v                             v             v
                +-------------------------- released -------------------------+

Most pods start at bind, and a pod in doubt may be bound again. A gang's plan holds all its members at once,
and holds a member again if its Binding is rejected.
In any state, a reservation ends when the watch shows its pod bound, finished or gone.
"""

import math
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from msgspec.structs import replace

from extender.cache.closure import GangKey
from extender.cache.cluster import Cluster
from extender.kube.pod import Pod

_WRITE_MAY_LAND_FOR = 5  # An unanswered Binding may still be carried out this much later.
_READ_AGAIN_AFTER = 1
_WATCH_SHOWS_WITHIN = 30
_WATCH_SHOWS_POD_WITHIN = 5  # After the scheduler has asked about it.


class State(Enum):
    HELD = "held"  # Kept for a bind call that has yet to come. At its deadline it is released.
    BINDING = "binding"  # The write is under way, and has a timeout of its own.
    IN_DOUBT = "in doubt"  # The write may or may not have happened. At its deadline the pod is read.
    BOUND = "bound"  # The API server has said so. At its deadline the pod is read, in case the watch missed it.


class Reservation(NamedTuple):
    pod: Pod  # With its node.
    state: State
    deadline: float
    holds: int = 0  # How many times in a row the pod has been held on this node.
    doubted_node: str = ""  # While binding: where an earlier Binding, still in doubt, would have put it.
    gang: GangKey | None = None  # While held: the gang whose plan holds it.

    @property
    def node(self) -> str:
        return self.pod.node_name


class Reservations:
    """Owns every reservation, and alone tells the cache to assume or forget a pod.

    A method that is given a reservation does nothing if that has since ended or been replaced.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, Reservation] = {}

    def __getitem__(self, uid: str) -> Reservation:
        return self._by_uid[uid]

    def get(self, uid: str) -> Reservation | None:
        return self._by_uid.get(uid)

    def held_node(self, uid: str) -> str:
        reservation = self._by_uid.get(uid)
        return reservation.node if reservation and reservation.state is State.HELD else ""

    def in_state(self, *states: State) -> list[Reservation]:
        return [each for each in self._by_uid.values() if each.state in states]

    def unsettled(self) -> list[Reservation]:
        """Those whose Binding may or may not be written."""
        return self.in_state(State.BINDING, State.IN_DOUBT)

    def overdue(self) -> list[Reservation]:
        now = self._cluster.clock()
        return sorted((each for each in self._by_uid.values() if each.deadline <= now), key=lambda each: each.deadline)

    def expire(self) -> None:
        """Release the holds of pods that do not exist.

        The scheduler can filter a pod whose deletion the watch has already shown. No event would end its hold, which
        would keep other pods out until its deadline. So it ends once the watch would have shown the pod.
        """
        known_until = min(self._cluster.freshness.pods_as_of, self._cluster.clock())
        for uid, shown_by in self._unseen().items():
            if shown_by <= known_until:
                self.release(uid)

    def deadlines(self) -> Iterable[float]:
        """The times that `expire` waits for the watch to pass."""
        return self._unseen().values()

    def hold(self, pod: Pod, node: str, seconds: float, gang: GangKey | None = None) -> Reservation:
        """Keep a place for a bind call to come. If the pod's bind has already begun, its reservation stays as it is."""
        earlier = self._by_uid.get(pod.uid)
        if earlier and earlier.state is not State.HELD:
            return earlier
        holds = earlier.holds + 1 if earlier and earlier.node == node else 1
        deadline = self._cluster.clock() + seconds
        return self._put(Reservation(self._placed(pod, node), State.HELD, deadline, holds, gang=gang))

    def release_hold(self, uid: str) -> None:
        if self.held_node(uid):
            self.release(uid)

    def begin_binding(self, pod: Pod, node: str) -> Reservation:
        earlier = self._by_uid.get(pod.uid)
        doubted = earlier.node if earlier and earlier.state is State.IN_DOUBT else ""
        return self._put(Reservation(self._placed(pod, node), State.BINDING, math.inf, doubted_node=doubted))

    def accepted(self, reservation: Reservation) -> None:
        self._move(reservation, State.BOUND, _WATCH_SHOWS_WITHIN)

    def rejected(self, reservation: Reservation) -> None:
        if reservation.doubted_node:
            self._move(reservation, State.IN_DOUBT, _READ_AGAIN_AFTER, reservation.doubted_node)
        else:
            self._end(reservation)

    def read(self, reservation: Reservation, pod: Pod | None, *, may_yet_land: bool = False) -> None:
        """Go by the pod as the API server has it now, or None if it has none of that name."""
        if pod is None or pod.uid != reservation.pod.uid or pod.finished:
            self._end(reservation)
        elif pod.node_name:
            self._move(reservation, State.BOUND, _WATCH_SHOWS_WITHIN, pod.node_name)
        elif may_yet_land:
            self._move(reservation, State.IN_DOUBT, _WRITE_MAY_LAND_FOR)
        else:
            self.rejected(reservation)

    def unread(self, reservation: Reservation, *, may_yet_land: bool = False) -> None:
        """The pod could not be read, so its room stays taken."""
        state = State.BOUND if reservation.state is State.BOUND else State.IN_DOUBT
        self._move(reservation, state, _WRITE_MAY_LAND_FOR if may_yet_land else _READ_AGAIN_AFTER)

    def release(self, uid: str) -> None:
        if self._by_uid.pop(uid, None):
            self._cluster.forget(uid)

    def _unseen(self) -> dict[str, float]:
        """By UID, the held pods that the cache does not have, each with the time by which the watch would show it."""
        pods = [each.pod for each in self.in_state(State.HELD) if each.pod.uid not in self._cluster.pending]
        return {pod.uid: pod.placed + _WATCH_SHOWS_POD_WITHIN for pod in pods}

    def _end(self, reservation: Reservation) -> None:
        if self._by_uid.get(reservation.pod.uid) is reservation:
            self.release(reservation.pod.uid)

    def _move(self, reservation: Reservation, state: State, seconds: float, node: str = "") -> None:
        pod = reservation.pod
        if self._by_uid.get(pod.uid) is reservation:
            pod = pod if node in ("", pod.node_name) else self._placed(pod, node)
            self._put(Reservation(pod, state, self._cluster.clock() + seconds))

    def _put(self, reservation: Reservation) -> Reservation:
        self._by_uid[reservation.pod.uid] = reservation
        if self._cluster.assumed.get(reservation.pod.uid) is not reservation.pod:
            self._cluster.assume(reservation.pod)
        self._cluster.set_tentative(
            reservation.pod, reservation.state in (State.HELD, State.IN_DOUBT), reservation.gang
        )
        return reservation

    def _placed(self, pod: Pod, node: str) -> Pod:
        return replace(pod, node_name=node, scheduled=self._cluster.clock())
