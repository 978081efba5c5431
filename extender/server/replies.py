"""The JSON of the replies."""

from itertools import compress

import numpy as np
import orjson

from extender.cluster.columns import Array
from extender.engine.calls import NodesCall
from extender.engine.filtering import Verdict
from extender.engine.offer import Offer
from extender.engine.preemption import Preemption
from extender.engine.scoring import MAX_SCORE

_SCORE_AND_NEXT_HOST = np.array([f'","Score":{score}}},{{"Host":"' for score in range(MAX_SCORE + 1)], object)


def error(cause: str) -> bytes:
    # The scheduler puts this in an event as a format string.
    return orjson.dumps({"Error": cause.encode(errors="replace").decode().replace("%", " percent ")})


def filtered(call: NodesCall, verdict: Verdict) -> bytes:
    offer = call.offer
    failed: dict[bool, dict[str, str]] = {True: {}, False: {}}  # By whether evictions could help.
    known = offer.names if offer.known is None else list(compress(offer.names, offer.known.tolist()))
    for rule, nodes, column in verdict.enforced:
        indices = nodes.nonzero()[0]
        names = map(known.__getitem__, indices.tolist())
        reasons = map(column.reasons.__getitem__, column.values[indices].tolist())
        failed[rule.resolvable].update(zip(names, reasons, strict=True))
    if offer.known is not None:
        failed[False] |= dict.fromkeys(compress(offer.names, (~offer.known).tolist()), offer.unknown_reason)

    passing = offer.spread(verdict.passing, False).tobytes()
    reply = orjson.dumps(
        {
            "NodeNames": list(compress(offer.names, passing)) if call.nodes is None else None,
            "FailedNodes": failed[True],
            "FailedAndUnresolvableNodes": failed[False],
            "Error": "",
            "Nodes": None,
        }
    )
    if call.nodes is None:
        return reply
    # The scheduler goes on with these copies, so they go back whole. One join, since they can be 100 MB.
    parts = [part for raw in compress(call.nodes, passing) for part in (b",", memoryview(raw))][1:]
    return b"".join([reply.removesuffix(b"null}"), b'{"metadata":{},"items":[', *parts, b"]}}"])


def prioritized(offer: Offer, scores: Array) -> bytes:
    if not offer.names:
        return b"[]"
    parts = ['[{"Host":"'] * (2 * len(offer.names) + 1)
    # A known node's name needs no escaping.
    parts[1::2] = offer.names if offer.known is None else [orjson.dumps(name)[1:-1].decode() for name in offer.names]
    parts[2::2] = _SCORE_AND_NEXT_HOST.take(scores).tolist()
    parts[-1] = f'","Score":{scores[-1]}}}]'
    return "".join(parts).encode()


def preempted(result: Preemption | None) -> bytes:
    victims = {
        each.node: {"Pods": [{"UID": victim.uid} for victim in each.victims], "NumPDBViolations": each.violations}
        for each in (result.chosen if result else ())
    }
    return orjson.dumps({"NodeNameToMetaVictims": victims})
