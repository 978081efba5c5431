"""What the run asks of the extender. The policy file and the checks are both made from it."""

from typing import NamedTuple

ZONE = "topology.kubernetes.io/zone"


class Limit(NamedTuple):
    """At most so many pods of an app on the nodes that have one value of a label."""

    app: str
    max: int
    topology_key: str


LIMITS = [
    Limit("web", 1, "kubernetes.io/hostname"),
    Limit("web", 2, ZONE),
    Limit("quorum", 1, ZONE),
]
PROTECTED_APPS = ["training"]
BARRIER_TIMEOUT = 4


def policy(revision=0):
    """Revisions differ in what they prefer, and never in what they forbid: the record cannot show which was in force.

    Each reads another annotation of bound pods, so that a reload makes the extender list the pods again.
    """

    def match(app):
        return {"namespaces": ["default"], "podSelector": f"app={app}"}

    return {
        "filters": [
            {"name": f"limit-{i}", "type": "PodLimit", "match": match(app), "max": most, "topologyKey": key}
            for i, (app, most, key) in enumerate(LIMITS)
        ],
        "scores": [{"type": "Resources", "strategy": "LeastAllocated" if revision % 2 else "MostAllocated"}],
        "gangs": {"topology": {"required": ZONE}, "preempt": True, "barrierTimeout": f"{BARRIER_TIMEOUT}s"},
        "preemption": {
            "reselectVictims": True,
            "protect": [{"name": app, "match": match(app)} for app in PROTECTED_APPS],
            "costs": [{"type": "Victims"}, {"type": "Annotation", "key": f"example.com/cost-{revision}"}],
        },
    }
