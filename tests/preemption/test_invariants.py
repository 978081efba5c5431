"""What must hold of every reply, on seeded random clusters. The oracle is plain arithmetic on its own records."""

import random
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import pytest

from tests.builders import STARTED, budget, node, pod, priority_class, uid
from tests.preemption.asking import ago, reply, world

CORES, SLOTS = 8, 6
TOLERATION = "preemption-toleration.scheduling.x-k8s.io/"


@dataclass(frozen=True)
class Task:
    name: str
    node: str | None
    cores: int
    priority: int
    app: str
    age: int = 0
    cost: int = 0
    tolerant: bool = False
    cached: bool = True

    def manifest(self):
        return pod(
            self.name,
            node=self.node,
            cpu=self.cores,
            priority=self.priority,
            labels={"app": self.app},
            annotations={"cost": str(self.cost)},
            started=ago(self.age),
            priorityClassName="tolerant" if self.tolerant else "",
        )


@cache
def empty_world(strict, reselect, web_limit):
    """Shared between cases, as reading a policy takes longer than all the rest."""
    annotations = {TOLERATION + "minimum-preemptable-priority": "100", TOLERATION + "toleration-seconds": "900"}
    preemption = {
        "disruptionBudgets": "Strict" if strict else "Prefer",
        "reselectVictims": reselect,
        "protect": [
            {"name": "young", "match": {"podSelector": "app=training"}, "minRuntime": "10m"},
            {"name": "db", "match": {"podSelector": "app=db"}, "belowPriority": 10},
            {"name": "trial", "mode": "Audit"},
        ],
        "costs": [{"type": "Victims"}, {"type": "LostWork", "weight": 2}, {"type": "Annotation", "key": "cost"}],
    }
    filters = [
        {"type": "NodeConditions", "refuse": ["Sick"]},
        {"type": "PodLimit", "match": {"podSelector": "app=web"}, "max": web_limit, "topologyKey": "zone"},
    ]
    return world(preemption, priority_class("tolerant", 0, annotations=annotations), filters=filters)


class Case:
    def __init__(self, seed, *, whole, reselect):
        dice = self.dice = random.Random(seed)
        self.whole, self.reselect, self.strict = whole, reselect, dice.random() < 0.5
        self.zones = {f"node-{i}": dice.choice("xyz") for i in range(dice.randint(2, 6))}
        self.sick = {name for name in self.zones if dice.random() < 0.15}
        self.tainted = {name for name in self.zones if dice.random() < 0.1}
        self.tasks = [task for name in self.zones for task in self._fill(name)]
        self.web_limit = dice.randint(1, 4)
        # By app, or None for the whole namespace: the disruptions allowed, and the disrupted pods.
        self.budgets = {
            app: (dice.randint(0, 2), {task.name for task in self.tasks if dice.random() < 0.2})
            for app in ("db", "web", None)
            if dice.random() < 0.4
        }
        priority = dice.choice([2, 10, 10, 100, 2_000_000_000])
        self.preemptor = Task("urgent", None, dice.randint(1, 5), priority, dice.choice(["web", "db"]))
        self.offered = {name: self._propose(name) for name in [*self.zones, "unknown"] if dice.random() < 0.85}

    def _fill(self, name):
        dice, free = self.dice, CORES
        for index in range(SLOTS):
            if (cores := dice.randint(0, 4)) <= free:
                free -= cores
                yield Task(
                    f"{name}-{index}",
                    name,
                    cores,
                    priority=dice.choice([-1, 0, 0, 0, 1, 2, 10]),
                    app=dice.choice(["web", "db", "batch", "training"]),
                    age=dice.choice([0, 599, 600, 900]),
                    cost=dice.randint(-2, 3),
                    tolerant=dice.random() < 0.1,
                    cached=dice.random() < 0.96,
                )

    def _propose(self, name):
        """Mostly enough pods of lower priority, as the scheduler would; sometimes any pods at all."""
        dice, victims = self.dice, []
        if name == "unknown" or dice.random() < 0.2:
            return dice.sample(self.tasks, dice.randint(0, 2))
        highest = self.preemptor.priority - (dice.random() < 0.7)
        lower = [task for task in self.tasks if task.node == name and task.priority <= highest]
        dice.shuffle(lower)
        while lower and not (victims and self.has_room(name, victims)):
            victims.append(lower.pop())
        return victims

    def ask(self):
        """The victims and the count of violations, by node."""
        nodes = [
            node(
                name,
                cpu=CORES,
                pods=SLOTS,
                labels={"zone": zone},
                conditions={"Sick": str(name in self.sick)},
                taints=["reserved:NoSchedule"] if name in self.tainted else [],
            )
            for name, zone in self.zones.items()
        ]
        budgets = [
            budget(app or "all", app and {"app": app}, allowed=allowed, disruptedPods=dict.fromkeys(names, STARTED))
            for app, (allowed, names) in self.budgets.items()
        ]
        pods = [task.manifest() for task in self.tasks if task.cached]
        cluster = empty_world(self.strict, self.reselect, self.web_limit)
        cluster.put(*nodes, *budgets, *pods)
        offered = {name: [task.manifest() for task in victims] for name, victims in self.offered.items()}
        answer = reply(cluster, self.preemptor.manifest(), offered, whole=self.whole)
        cluster.remove(*nodes, *budgets, *pods)
        tasks = {uid(task.name): task for task in self.tasks}
        return {name: ([tasks[p["UID"]] for p in v["Pods"]], v["NumPDBViolations"]) for name, v in answer.items()}

    def staying(self, victims):
        return [task for task in self.tasks if task.cached and task not in victims]

    def has_room(self, name, victims):
        cores = [task.cores for task in self.staying(victims) if task.node == name]
        return len(cores) < SLOTS and sum(cores) + self.preemptor.cores <= CORES

    def is_protected(self, task):
        priority = self.preemptor.priority
        return (
            (task.app == "training" and task.age < 600 and priority < 2_000_000_000)
            or (task.app == "db" and priority < 10)
            or (task.tolerant and task.age < 900 and priority < 100)
        )

    def violations(self, victims):
        violating = set()
        for app, (allowed, disrupted) in self.budgets.items():
            violating.update(
                [task for task in victims if app in (None, task.app) and task.name not in disrupted][allowed:]
            )
        return len(violating)

    def faults(self, name, victims):
        """Every reason why evicting these pods there would be wrong."""
        if name not in self.zones:
            return {"unknown node"}
        webs = [
            task for task in self.staying(victims) if task.app == "web" and self.zones[task.node] == self.zones[name]
        ]
        checks = {
            "no victims": not victims,
            "elsewhere": any(task.node != name for task in victims),
            "priority": any(task.priority >= self.preemptor.priority for task in victims),
            "protected": any(map(self.is_protected, victims)),
            "unknown victim": not self.whole and not all(task.cached for task in victims),
            "budget": self.strict and self.preemptor.priority < 2_000_000_000 and self.violations(victims),
            "sick": name in self.sick,
            "tainted": name in self.tainted,
            "room": not self.has_room(name, victims),
            "limit": self.preemptor.app == "web" and len(webs) >= self.web_limit,
        }
        return {fault for fault, found in checks.items() if found}

    def best(self):
        """Without reselection: the nodes that tie for first."""
        sound = {name: victims for name, victims in self.offered.items() if not self.faults(name, victims)}
        terms = [
            (1, lambda task: 1),
            (2, lambda task: task.age * max(Fraction(task.cores, CORES), Fraction(1, SLOTS))),
            (1, lambda task: task.cost),
        ]
        totals = Counter()
        for weight, cost in terms if sound else ():
            sums = {name: sum(map(cost, victims)) for name, victims in sound.items()}
            low, high = min(sums.values()), max(sums.values())
            totals.update({name: weight * Fraction(value - low) / (high - low or 1) for name, value in sums.items()})
        ranks = {}
        for name, victims in sound.items():
            victims = sorted(victims, key=lambda task: (-task.priority, -task.age))
            ranks[name] = self.violations(victims), victims[0].priority, totals[name]
        return {name for name, rank in ranks.items() if rank == min(ranks.values())}


@pytest.mark.parametrize("reselect", [False, True], ids=["as-proposed", "reselecting"])
def test_every_reply_is_safe_to_act_on(whole, reselect):
    seen = Counter()
    for seed in range(350):
        case = Case(f"{seed}{whole}{reselect}", whole=whole, reselect=reselect)
        answer = case.ask()

        assert answer.keys() <= case.offered.keys(), seed
        for name, (victims, violations) in answer.items():
            assert not case.faults(name, victims), seed
            assert len(set(victims)) == len(victims), seed
            priorities = [task.priority for task in victims]
            assert priorities == sorted(priorities, reverse=True), seed
            assert violations == case.violations(victims), seed
            seen["violating"] += violations > 0
            seen["reselected"] += set(victims) != set(case.offered[name])
        if reselect:
            assert answer or not case.best(), seed
        else:
            assert answer.keys() == case.best(), seed
        for name, victims in case.offered.items():
            if len(faults := case.faults(name, victims)) == 1:
                seen.update(faults)

    # Or the cases would prove nothing: each fault was, at some time, all that stood against a node.
    expected = {"no victims", "priority", "protected", "budget", "sick", "tainted", "room", "limit", "violating"}
    assert expected <= (+seen).keys()
    assert (seen["reselected"] >= 10) if reselect else not seen["reselected"]
