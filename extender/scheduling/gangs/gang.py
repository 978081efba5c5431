"""One gang, from its first member to its last Binding.

    INVALID <--> GATHERING <--> WAITING --> PLANNED --+--> CLEARING --> STEERING --> COMMITTED --> forgotten
                                   ^                  +--------------------^  |          |
                                   +------------- the plan ends --------------+----------+

From PLANNED on, each member of the plan has a reservation in the ledger. A plan ends when it loses a member or a node,
when a pod of higher priority needs its room, or at its deadline, which is put off for a gang that is bound in part. A
gang with all the members that it needs is WHOLE, and any more are ordinary pods.
"""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from extender.cache.closure import GangKey
from extender.engine.gangs.search import Domain, Request
from extender.kube.node import Node
from extender.kube.pod import Pod
from extender.rules.gangs.spelling import Membership
from extender.scheduling import unschedulable
from extender.scheduling.unschedulable import Backoff
from extender.support.text import printable

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


class State(Enum):
    INVALID = "invalid"
    GATHERING = "gathering"  # Members are missing or gated.
    WAITING = "waiting"  # For its turn, for room, or to try again.
    PLANNED = "planned"  # The plan is being checked against what changed while it was made.
    CLEARING = "clearing"  # Its victims are going.
    STEERING = "steering"  # The scheduler places the members, and their binds wait for each other.
    COMMITTED = "committed"  # The Bindings are being written.
    WHOLE = "whole"


class Status(NamedTuple):
    state: State
    cause: str  # Follows "gang NAME". The scheduler retries in a hot loop if it changes, so it has no moving numbers.
    detail: str = ""  # Those numbers.

    def sentence(self, gang: GangKey) -> str:
        name = printable(gang[1][:63])
        return f"gang {name} {self.cause}" if name else f"pod {self.cause}"


UNPLANNED = Status(State.WAITING, "is waiting to be planned")
TOO_SLOW = Status(State.WAITING, "has members that take too long to judge")


@dataclass(eq=False, slots=True)
class Member:
    pod: Pod
    membership: Membership
    told: str = ""  # The cause that its last event gave.
    told_by_filter: bool = False  # That event was the scheduler's, so the pod's condition has the same cause.
    quiet_until: float = 0  # No event before this, as the scheduler is about to write one.
    refused: bool = False  # For its gang's sake, so it must be woken if it becomes an ordinary pod.


class NodeState(NamedTuple):
    node: Node | None
    pods: set[str]  # Their UIDs.


@dataclass(eq=False)
class Plan:
    members: dict[str, Pod]  # By UID, each with its `node_name`, until the watch shows it bound.
    domain: Domain
    victims: dict[str, Pod]
    request: Request
    quorum: int  # The bind calls that open the barrier. 0 where the gang has already started.
    yields: bool  # To higher priority. Not while a gang that has started is within its `barrierTimeout`.
    deadline: float = math.inf
    named_victims: bool = False  # A reply to preempt has given the scheduler some of them.
    fitted: dict[str, NodeState] = field(default_factory=dict)  # By UID: its node when the member last passed there.
    wake_at: dict[str, float] = field(default_factory=dict)  # By UID: members that filter has yet to give their node.
    missed: dict[str, float] = field(default_factory=dict)  # By UID: since when its node has not been on offer.
    arrived: dict[str, Callable[[], bool]] = field(default_factory=dict)  # By UID: whether the caller has hung up.
    evicted: int = 0  # The victims that had begun to end when the deadline last came.
    first_bind_came: bool = False
    decided: asyncio.Event = field(default_factory=asyncio.Event)  # It is committed, or has ended.
    failure: str = ""  # Why it ended before the commit.


@dataclass(eq=False)
class Gang:
    key: GangKey
    members: dict[str, Member] = field(default_factory=dict)  # By UID: those without a node.
    changed: bool = True  # Since `status` and `request` were worked out.
    status: Status = UNPLANNED
    status_since: float = 0
    size: int = 0
    request: Request | None = None  # If it is ready to be planned.
    judged: asyncio.Event = field(default_factory=asyncio.Event)  # The planner has tried this `request`.
    asked: bool = False  # The scheduler has asked about a member since the last plan.
    rests_until: float = 0  # It is not planned before this time, after a long search that found no room.
    plan: Plan | None = None

    # What failed plans have left.
    backoff: Backoff = field(default_factory=Backoff)
    avoided: set[str] = field(default_factory=set)  # Nodes that the next plan does without, if it can.
    evict_after: float = 0  # No plan has victims before this time,
    close_after: float = 0  # and no nodes are closed for it before this one.
    fell_short: bool = False  # A commit left it without all the members that it needs.
    partial_since: float | None = None
    reported_partial: bool = False

    def __str__(self) -> str:
        return "/".join(self.key)

    @property
    def state(self) -> State:
        return self.status.state

    @property
    def lacks_plan_for_rest(self) -> bool:
        """It has started, and has no plan for its other members."""
        return bool(self.request and self.request.placed_on and not self.plan)

    def set_status(self, status: Status, now: float) -> None:
        if status.cause != self.status.cause:
            self.status_since = now
        self.status = status


def planned_members(gangs: Iterable[Gang]) -> list[Pod]:
    return [pod for gang in gangs if gang.plan for pod in gang.plan.members.values()]


def hand_to_waker(extender: "Extender", members: Iterable[Member]) -> None:
    """For members that are ordinary pods from now on. Those refused for their gang's sake must be woken."""
    for member in members:
        if (member.refused or member.told) and member.pod.uid not in extender.cluster.assumed:
            member.refused, member.told = False, ""
            extender.unschedulable.set(member.pod, unschedulable.State.MAYBE_VETOED)
