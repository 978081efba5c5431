"""The service's counters as Prometheus metrics. Every series exists from the start, so rate() sees its first event."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

import numpy as np
from prometheus_client import CollectorRegistry, GCCollector, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from extender import __version__
from extender.cache.view import View
from extender.engine.preemption.decision import OUTCOMES
from extender.engine.stats import Histogram
from extender.scheduling import binder
from extender.scheduling.autoscaling import scale_ups
from extender.scheduling.gangs import plans as gang_plans
from extender.scheduling.reservations import State
from extender.server import gang_metrics
from extender.server.service import Service
from extender.server.webhook import ADMISSION_RESULTS
from extender.sources.kinds import KINDS

Series = Mapping[tuple[str, ...], float]
_MODES = ("Enforce", "Audit")
_WRITES = ("success", "error")


def registry(service: Service) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_ServiceCollector(service))
    for standard in (ProcessCollector, PlatformCollector, GCCollector):
        standard(registry=collectors)
    return collectors


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._extender = service, service.extender

    def collect(self) -> Iterator[Metric]:
        yield from self._calls()
        yield from self._rules()
        yield from self._state()
        yield from self._gangs()
        yield from self._queries()
        yield from self._autoscaling()

    def _calls(self) -> Iterator[Metric]:
        service = self._service
        yield _histogram(
            "request_duration_seconds",
            "Time from reading a call's body to writing its reply.",
            ["verb", "result"],
            service.durations.items(),
        )
        yield _histogram("event_loop_lag_seconds", "How late a timer fires.", [], [((), service.lag)])
        for name, text, label, values, counts in (
            (
                "preemption_candidates",
                "Nodes offered for preemption.",
                "outcome",
                OUTCOMES,
                self._extender.stats.candidates,
            ),
            ("binds", "Bind calls.", "result", binder.RESULTS, service.binder.results),
            ("policy_reloads", "Attempts to reload the policy.", "result", _WRITES, service.policy_switch.results),
            ("admissions", "Calls of the admission webhook.", "result", ADMISSION_RESULTS, service.admissions),
            ("wakeups", "Attempts to wake a waiting pod.", "result", _WRITES, service.wakeups),
            ("taint_removals", "Attempts to lift start-up taints.", "result", _WRITES, service.taint_removals),
        ):
            yield _counter(name, text, [label], {(value,): counts[value] for value in values})

    def _rules(self) -> Iterator[Metric]:
        policy, stats = self._extender.policy, self._extender.stats
        yield _histogram(
            "rule_duration_seconds", "Time in one rule in one call.", ["phase", "rule"], stats.rules.items()
        )
        errors: Series = {key: each.errors for key, each in stats.rules.items()}
        yield _counter("rule_errors", "Times that a rule could not be evaluated.", ["phase", "rule"], errors)
        for name, text, rules in (
            ("nodes_refused", "Nodes that a filter was the first to refuse.", policy.all_filters),
            ("victims_protected", "Proposed victims that a protection covered.", policy.preemption.protect),
        ):
            refused: Series = {(rule.name, mode): stats.of(rule).refused[mode] for rule in rules for mode in _MODES}
            yield _counter(name, text, ["rule", "mode"], refused)
        blocked = self._extender.unschedulable.blocked()
        yield _gauge(
            "pods_blocked",
            "Pending pods that the rule leaves without a node, or in Audit would.",
            ["rule", "mode"],
            {(rule.name, mode): blocked[rule.name, mode] for rule in policy.all_filters for mode in _MODES},
        )

    def _state(self) -> Iterator[Metric]:
        service, cluster = self._service, self._extender.cluster
        sizes: Series = {(name,): sum(map(len, kind.names(cluster).values())) for name, kind in KINDS.items()}
        yield _gauge("cache_objects", "Objects in the cache.", ["kind"], sizes)
        yield _gauge(
            "cache_last_contact_timestamp_seconds",
            "When the cache was last known to be current.",
            ["kind"],
            {(kind,): when for kind, when in service.source.last_contact().items()},
        )
        held = len(self._extender.reservations.in_state(State.HELD))
        yield _gauge("reservations", "Binds that the watch has not yet shown.", [], {(): len(cluster.assumed) - held})
        yield _gauge("pods_held", "Pods that count on a node ahead of their bind call.", [], {(): held})
        behind: Series = {(name,): name in cluster.freshness.behind for name in KINDS}
        yield _gauge("cache_behind", "1 while a kind is relisting, out of contact or catching up.", ["kind"], behind)
        yield _gauge(
            "leading", "1 while it may act on the cluster unasked.", [], {(): self._extender.leadership.may_act}
        )
        yield _gauge("build_info", "The extender's version.", ["version"], {(__version__,): 1})
        yield _gauge("policy_info", "The policy in force.", ["hash"], {(self._extender.policy.hash,): 1})
        yield _gauge(
            "policy_last_reload_successful", "0 if the file was rejected.", [], {(): service.policy_switch.last_ok}
        )
        dropped = service.recorder.dropped if service.recorder else 0
        yield _counter("recording_dropped_calls", "Calls that did not reach the recording.", [], {(): dropped})

    def _gangs(self) -> Iterator[Metric]:
        extender, gangs = self._extender, self._extender.gangs
        yield _gauge("gangs", "Gangs that have members without a node.", ["state"], gang_metrics.by_state(extender))
        yield _gauge("gangs_partial", "Gangs that stay bound in part.", [], {(): gang_metrics.partial(extender)})
        longest: Series = {(): gang_metrics.longest_wait(extender)}
        yield _gauge("gang_longest_wait_seconds", "How long the oldest complete gang has waited.", [], longest)
        closed = len(closure.nodes) if (closure := extender.cluster.closure) else 0
        yield _gauge("gang_closed_nodes", "Nodes that are kept for a waiting gang.", [], {(): closed})
        plans: Series = {(result,): gangs.plans.results[result] for result in gang_plans.RESULTS}
        yield _counter("gang_plans", "Plans for gangs, by how they ended.", ["result"], plans)
        yield _histogram("gang_wait_seconds", "From a gang's last member to its commit.", [], [((), gangs.plans.waits)])

    def _autoscaling(self) -> Iterator[Metric]:
        service, state, now = self._service, self._extender.scale_ups, self._extender.cluster.clock()
        waiting: dict[tuple[str, ...], float] = {(each.value,): 0 for each in scale_ups.State}
        for group in state.groups.values():
            waiting[group.state.value,] += len(group.waiters)
        yield _gauge("pods_waiting_for_node", "Pods for which a new node is wanted.", ["state"], waiting)
        oldest = min((marker.since.timestamp() for marker in service.held_nodes.values()), default=now)
        for name, text, value in (
            (
                "pods_parked",
                "Pods hidden from the autoscaler.",
                sum(bool(each.parked) for each in state.waiters.values()),
            ),
            ("stand_ins", "Pods that ask the autoscaler for nodes.", len(state.stand_ins.shown())),
            ("nodes_held", "Nodes that the autoscaler is told to keep.", len(service.held_nodes)),
            ("oldest_hold_seconds", "How long the node held longest has been held.", now - oldest),
        ):
            yield _gauge(name, text, [], {(): value})
        writes: Series = {(result,): service.autoscaling_writes[result] for result in _WRITES}
        yield _counter("autoscaling_writes", "Attempts to write stand-ins and holds.", ["result"], writes)

    def _queries(self) -> Iterator[Metric]:
        queries, view = self._service.poller.status, View.everything(self._extender.cluster)
        up: Series = {(name,): status.up for name, status in queries.items()}
        yield _gauge("prometheus_query_up", "1 if the query's last run gave values for nodes.", ["query"], up)
        last: Series = {(name,): status.last_success for name, status in queries.items()}
        yield _gauge(
            "prometheus_query_last_success_timestamp_seconds", "When a query last gave values.", ["query"], last
        )
        fresh: Series = {(name,): np.isfinite(view.metric(name)).sum() for name in queries}
        yield _gauge("prometheus_query_nodes", "Nodes that have a fresh value from the query.", ["query"], fresh)


def _counter(name: str, text: str, labels: list[str], series: Series) -> Metric:
    return _filled(CounterMetricFamily(f"extender_{name}", text, labels=labels), series)


def _gauge(name: str, text: str, labels: list[str], series: Series) -> Metric:
    return _filled(GaugeMetricFamily(f"extender_{name}", text, labels=labels), series)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, series: Series) -> Metric:
    for values, value in series.items():
        family.add_metric(values, float(value))
    return family


def _histogram(name: str, text: str, labels: list[str], series: Iterable[tuple[tuple[str, ...], Histogram]]) -> Metric:
    family = HistogramMetricFamily(f"extender_{name}", text, labels=labels)
    for values, histogram in series:
        bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
        family.add_metric(values, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
    return family
