"""Preempt calls in process, from the scheduler's JSON to the reply's."""

from datetime import datetime, timedelta

import orjson

from extender.protocol import replies
from extender.protocol.calls import read_preempt_call
from tests.builders import STARTED, node, pod
from tests.engines import World


def ago(seconds):
    """A start time, so long before a World's clock starts."""
    return (datetime.fromisoformat(STARTED) - timedelta(seconds=seconds)).isoformat()


def urgent(name="urgent", *, cpu=4, priority=1000, **fields):
    return pod(name, cpu=cpu, priority=priority, **fields)


def shown(waiting, nominated="", reason="Unschedulable"):
    """A pending pod, as the watch shows it once the scheduler has tried it."""
    condition = {"type": "PodScheduled", "status": "False", "reason": reason}
    return waiting | {"status": {"nominatedNodeName": nominated, "conditions": [condition]}}


def world(preemption, *objects, live=False, **policy):
    """Each node that a pod names has four cores, unless it is among the objects."""
    named = {each["spec"].get("nodeName") for each in objects if each["kind"] == "Pod"} - {None}
    return World({"preemption": preemption, **policy}, *map(node, sorted(named)), *objects, live=live)


def by_node(*victims):
    offered = {}
    for victim in victims:
        offered.setdefault(victim["spec"]["nodeName"], []).append(victim)
    return offered


def reply(world, preemptor, offered, *, whole=False, violations=None):
    """The reply's NodeNameToMetaVictims. `whole` sends pods in place of UIDs, as without nodeCacheCapable."""
    victims = {
        name: {
            "Pods": pods if whole or not pods else [{"UID": each["metadata"]["uid"]} for each in pods],
            "NumPDBViolations": (violations or {}).get(name, 0),
        }
        for name, pods in offered.items()
    }
    call = {"Pod": preemptor, "NodeNameToVictims": None, "NodeNameToMetaVictims": None}
    call["NodeNameToVictims" if whole else "NodeNameToMetaVictims"] = victims
    result = world.extender.preempt(*read_preempt_call(orjson.dumps(call)))
    return orjson.loads(replies.preempted(result))["NodeNameToMetaVictims"]


def evicts(world, preemptor, *victims, **options):
    """Offers the victims on their nodes. Returns the names of those in the reply, by node."""
    names = {each.uid: each.name for pods in world.cluster.pods.values() for each in pods.values()}
    names |= {each["metadata"]["uid"]: each["metadata"]["name"] for each in victims}
    answer = reply(world, preemptor, by_node(*victims), **options)
    return {name: [names[each["UID"]] for each in chosen["Pods"]] for name, chosen in answer.items()}


def scheduler_did_nothing(world, *, after=10):
    """Reads of all pending victims have shown them running."""
    world.catch_up(after=after)
    for eviction in world.extender.evictions.overdue():
        world.extender.not_evicted(eviction)
