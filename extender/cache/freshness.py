"""How far the cache can be trusted, and what has changed in it."""

import math
from dataclasses import dataclass, field


@dataclass
class Freshness:
    """As it stands, it describes a snapshot, which never falls behind."""

    live: bool = False  # A real cluster is followed, so what the scheduler does with a reply will show in the cache.
    pods_as_of: float = math.inf  # Every change to a pod before this time is in the cache.
    behind: set[str] = field(default_factory=set)  # The kinds that are relisting, out of contact or catching up.
    taken_over: float = -math.inf  # When this process last began to act in place of another. Infinite until it does.

    @property
    def sound(self) -> bool:
        """Whether a pod may be evicted on the cache's word."""
        return not self.behind and self.pods_as_of >= self.taken_over

    def take_over(self, now: float) -> None:
        """The scheduler has called, so this process stands by no longer."""
        self.taken_over = min(self.taken_over, now)


@dataclass
class Changes:
    """What may have opened a node to some pod, since the last time that someone took these."""

    rows: set[int] = field(default_factory=set)  # The nodes whose pods have changed, nominated pods included.
    namespaces: set[str] = field(default_factory=set)
    victims: bool = False  # Something that can protect a pod: a budget, a PriorityClass or a namespace.
    anything: bool = False  # A node, the policy, or something else that any pod may depend on.
