"""The JSON of the replies. Those with thousands of names are joined by hand: a known name needs no escaping."""

from collections.abc import Iterable
from itertools import compress
from typing import cast

import numpy as np
import orjson

from extender.cache.columns import Array
from extender.engine.filtering import FilterResult
from extender.engine.preemption.decision import Preemption
from extender.engine.reasons import reasons
from extender.engine.scoring import MAX_SCORE
from extender.protocol.calls import NodesCall
from extender.protocol.offer import Offer
from extender.rules.base import Filter
from extender.support.caching import footprint, memoized

Reply = bytes | list[bytes | memoryview]  # In pieces where it can be 100 MB.

_Refused = tuple[Filter, str, Array]

_FEW_REFUSALS = 100
_FIRST_HOST, _NEXT_HOST = b'[{"Host":', b',{"Host":'
_SCORES = [b',"Score":%d}%b' % (score, _NEXT_HOST) for score in range(MAX_SCORE + 1)]
_SCORE_LENGTHS = np.array(list(map(len, _SCORES)))
_SCORE_TEXTS = np.array([each.rjust(len(_SCORES[-1]), b'"') for each in _SCORES], f"V{len(_SCORES[-1])}")


def error(cause: str) -> bytes:
    # The scheduler puts this in an event as a format string.
    return orjson.dumps({"Error": cause.encode(errors="replace").decode().replace("%", " percent ")})


def filtered(call: NodesCall, verdict: FilterResult, *, brief: bool = False) -> Reply:
    """The scheduler reads reasons only when no node is left. `brief` spares it a long list of them when one is."""
    offer, passed = call.offer, np.count_nonzero(verdict.passing)
    if not passed and call.nodes is None and not offer.unknown and not call.pod.nominated_node:
        return _all_refused(call, list(reasons(verdict.enforced)))
    refused = len(offer.view) - (len(verdict.ranking.rows) if verdict.ranking else passed)
    failures = _failures(call, () if brief and passed and refused > _FEW_REFUSALS else reasons(verdict.enforced))
    if call.nodes is None:
        return b"".join((b'{"NodeNames":', offer.view.names_json(verdict.passing), b',"Nodes":null,', failures))
    # The scheduler goes on with these copies, so they go back whole.
    passing = compress(call.nodes, offer.spread(verdict.passing, False).tobytes())
    parts: list[bytes | memoryview] = [part for raw in passing for part in (b",", memoryview(raw))][1:]
    return [b'{"NodeNames":null,"Nodes":{"metadata":{},"items":[', *parts, b"]},", failures]


def _all_refused(call: NodesCall, refusals: list[_Refused]) -> bytes:
    """The scheduler retries a refused pod at every event. The same reason for each node makes the same reply."""
    view = call.offer.view
    by_row = np.zeros(view.table_size, np.min_scalar_type(len(refusals)))
    for number, (_, _, nodes) in enumerate(refusals, 1):
        by_row[view.rows.compress(nodes)] = number
    key = by_row.tobytes(), *((rule.resolvable, reason) for rule, reason, _ in refusals)
    if (reply := view.memo.recall(key)) is None:
        reply = b'{"NodeNames":[],"Nodes":null,' + _failures(call, refusals)
        view.memo.remember(key, reply, len(reply) + footprint(key))
    return cast(bytes, reply)


def _failures(call: NodesCall, refusals: Iterable[_Refused]) -> bytes:
    """The rest of the reply. It can be half a megabyte, so its pieces are joined only once."""
    offer = call.offer
    failed: dict[bool, list[str]] = {True: [], False: []}  # By whether evictions could help.
    for rule, reason, nodes in refusals:
        refused = offer.view.names(nodes)
        if rule.has_excess and _awaits_victims(call, refused):
            refused.remove(call.pod.nominated_node)
            failed[True] += _members([call.pod.nominated_node], reason)
        if refused:
            failed[rule.resolvable] += _members(refused, reason)
    if offer.unknown:
        failed[False] += _members(_escaped(offer.unknown), offer.unknown_reason)
    resolvable, unresolvable = failed[True][:-1], failed[False][:-1]
    pieces = ['"FailedNodes":{', *resolvable, '},"FailedAndUnresolvableNodes":{', *unresolvable, '},"Error":""}']
    return "".join(pieces).encode()


def _awaits_victims(call: NodesCall, names: list[str]) -> bool:
    """Whether the pod is nominated to one of these nodes, and pods are still ending there.

    The scheduler lets a preemptor wait for its victims, unless it is told that evictions cannot help on that node. Then
    it would clear the nomination while a victim added for a limit is still ending, and other pods could take the room.
    """
    node = call.pod.nominated_node
    return bool(node) and node in names and call.offer.view.cluster.has_terminating(node)


def _members(names: list[str], reason: str) -> tuple[str, ...]:
    """In pieces, of which the last is a comma."""
    value = _value(reason)
    return '"', f'{value},"'.join(names), value, ","


@memoized(lambda reason: 2 * len(reason) + 100)
def _value(reason: str) -> str:
    return f'":{orjson.dumps(reason).decode()}'


def _escaped(names: Iterable[str]) -> list[str]:
    return [orjson.dumps(name)[1:-1].decode() for name in names]


def prioritized(offer: Offer, scores: Array) -> bytes:
    if offer.unknown or not len(scores):
        pairs = zip(offer.names, scores.tolist(), strict=True)
        return orjson.dumps([{"Host": name, "Score": score} for name, score in pairs])
    entries = offer.view.names_with(_SCORE_TEXTS.take(scores), _SCORE_LENGTHS.take(scores))
    return b"".join((_FIRST_HOST, entries[: -len(_NEXT_HOST)], b"]"))


def preempted(result: Preemption | None) -> bytes:
    victims = {
        each.node: {"Pods": [{"UID": victim.uid} for victim in each.victims], "NumPDBViolations": each.violations}
        for each in (result.chosen if result else ())
    }
    return orjson.dumps({"NodeNameToMetaVictims": victims})
