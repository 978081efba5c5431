"""The JSON of the replies. Those with thousands of names are joined by hand: a known name needs no escaping."""

from collections.abc import Hashable, Iterable
from itertools import compress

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
from extender.support.caching import MIB, SizedCache, footprint, memoized

_Pieces = list[bytes | memoryview]
Reply = bytes | _Pieces  # In pieces where it can be 100 MB.

_Refused = tuple[Filter, str, Array]

_FEW_REFUSALS = 100
_KEPT_BYTES = 6 * MIB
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
        return b"".join((b'{"NodeNames":', offer.view.names_json(verdict.passing), b',"Nodes":null,', *failures))
    # The scheduler goes on with these copies, so they go back whole.
    passing = compress(call.nodes, offer.spread(verdict.passing, False).tobytes())
    parts: _Pieces = [part for raw in passing for part in (b",", memoryview(raw))][1:]
    return [b'{"NodeNames":null,"Nodes":{"metadata":{},"items":[', *parts, b"]},", *failures]


def _all_refused(call: NodesCall, refusals: list[_Refused]) -> bytes:
    """The scheduler retries a refused pod at every event. The same reason for each node makes the same reply."""
    view = call.offer.view
    by_row = np.zeros(view.table_size, np.min_scalar_type(len(refusals)))
    for number, (_, _, nodes) in enumerate(refusals, 1):
        by_row[view.rows.compress(nodes)] = number
    key = by_row.tobytes(), *((rule.resolvable, reason) for rule, reason, _ in refusals)
    # With a bound of their own, since a few dozen would push the rules' verdicts out of the memo.
    kept: SizedCache[Hashable, bytes] | None = view.memo.recall(_all_refused)
    if kept is None:
        kept = SizedCache(_KEPT_BYTES)
        view.memo.remember(_all_refused, kept, _KEPT_BYTES)
    if (reply := kept.recall(key)) is None:
        reply = b"".join((b'{"NodeNames":[],"Nodes":null,', *_failures(call, refusals)))
        kept.remember(key, reply, len(reply) + footprint(key))
    return reply


def _failures(call: NodesCall, refusals: Iterable[_Refused]) -> _Pieces:
    """The rest of the reply. It can be half a megabyte, so its pieces are joined only once."""
    offer, view = call.offer, call.offer.view
    failed: dict[bool, _Pieces] = {True: [], False: []}  # By whether evictions could help.
    for rule, reason, nodes in refusals:
        value, nominated = _value(reason), _awaiting_victims(call, nodes) if rule.has_excess else None
        if nominated is not None:
            failed[True].append(view.names_joined(nominated, value))
        if members := view.names_joined(nodes if nominated is None else nodes & ~nominated, value):
            failed[rule.resolvable].append(members)
    if offer.unknown:
        unknown = _value(offer.unknown_reason).encode()
        failed[False].append(unknown.join(map(orjson.dumps, offer.unknown)) + unknown)
    for pieces in filter(None, failed.values()):
        pieces[-1] = pieces[-1][:-1]  # Without the last comma.
    return [b'"FailedNodes":{', *failed[True], b'},"FailedAndUnresolvableNodes":{', *failed[False], b'},"Error":""}']


def _awaiting_victims(call: NodesCall, nodes: Array) -> Array | None:
    """Of these nodes, the one to which the pod is nominated, if pods are still ending there.

    The scheduler lets a preemptor wait for its victims, unless it is told that evictions cannot help on that node. Then
    it would clear the nomination while a victim added for a limit is still ending, and other pods could take the room.
    """
    name, view = call.pod.nominated_node, call.offer.view
    if not (name and view.cluster.has_terminating(name)):
        return None
    nominated: Array = nodes & (view.rows == view.cluster.rows[name])
    return nominated if nominated.any() else None


@memoized(lambda reason: 2 * len(reason) + 100)
def _value(reason: str) -> str:
    """What follows a node's name."""
    return f":{orjson.dumps(reason).decode()},"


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
