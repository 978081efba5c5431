"""What background work does to the calls. The extender lists and watches the scripted API server's large cluster."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import yaml

from bench import servers
from bench.results import Row, quantile
from bench.workload import POLICY, BenchError, large

CHURN = {"pods": 500, "nodes": 100}

# The same program, but a signal brings on the full collection that would otherwise come when it pleases.
COLLECTING = """
import gc, signal, sys
from extender.cli import main
signal.signal(signal.SIGUSR1, lambda *_: print("collected on request:", gc.collect(), file=sys.stderr, flush=True))
main()
"""


def _turns_during(action, connection, turns):
    """The times of the calls, sent one after another for as long as the action takes."""
    with ThreadPoolExecutor(1) as thread:
        done, times = thread.submit(action), []
        while not done.done():
            times.append(connection.turn(next(turns)))
        done.result()
    return times


def _catch_up(api, extender, turns):
    """End the churn. Returns the seconds until the extender knows of a pod that is created after it."""
    marker = next(turns).pod
    marker = marker | {"spec": marker["spec"] | {"nodeName": "no-such-node"}}
    pods = api.control(churn={}, create=[marker])["Pod"]["objects"]
    start = time.monotonic()
    extender.wait_for_pods(pods)
    return time.monotonic() - start


def churn(seed):
    """The p99 per pod while the watches deliver 500 pod and 100 node updates a second, against the quiet p99.

    Quiet and busy spells of 3 s alternate six times; pods with 5,000 names follow each other without a pause. Of the
    pod updates, half delete or create a bound pod and a quarter turn one Ready. A fifth of the node updates change a
    taint. The goal also needs the extender to keep up: after each spell it must know of a new pod within a second.
    """
    workload, quiet, busy, lags = large(seed), [], [], []
    turns = workload.turns()
    with servers.live_extender(workload) as (api, extender), extender.connect() as connection:
        _turns_during(lambda: time.sleep(2), connection, turns)
        busy_seconds = 0
        for _ in range(6):
            quiet += map(sum, _turns_during(lambda: time.sleep(3), connection, turns))
            api.control(churn=CHURN)
            start = time.monotonic()
            busy += map(sum, _turns_during(lambda: time.sleep(3), connection, turns))
            busy_seconds += time.monotonic() - start
            lags.append(_catch_up(api, extender, turns))
        state = api.control()
    rates = {"pods": state["Pod"]["events"] / busy_seconds, "nodes": state["Node"]["events"] / busy_seconds}
    if any(rates[kind] < 0.95 * CHURN[kind] for kind in CHURN):
        raise BenchError(f"the scripted API server delivered only {rates} updates a second")
    quiet_ms, busy_ms = quantile(quiet, 0.99), quantile(busy, 0.99)
    values = {
        "quiet": {"pods": len(quiet), "medianMs": median(quiet), "p99Ms": quiet_ms},
        "busy": {"pods": len(busy), "medianMs": median(busy), "p99Ms": busy_ms},
        "updatesPerSecond": rates,
        "longestLagSeconds": max(lags),
    }
    figure = f"{busy_ms / quiet_ms:.2f} times the quiet p99: {busy_ms:.2f} ms against {quiet_ms:.2f}"
    if max(lags) >= 1:
        figure += f"; the cache fell {max(lags):.1f} s behind"
    met = busy_ms <= 2 * quiet_ms and max(lags) < 1
    yield Row("p99 under 500 pod and 100 node updates a second", figure, "at most 2 times", met, values)


def relist(api, extender):
    """End every watch with 410, and wait until each kind has been listed and is watched again."""
    before = api.control(expire=True)
    extender.process.wait_until(
        lambda: all(now["watchesBegun"] > before[kind]["watchesBegun"] for kind, now in api.control().items()), 300
    )


def _reload(extender, path):
    """Change a count's selector and a CEL rule, so that the new policy cannot live off the old one's work."""
    reloads = int(extender.metric("extender_policy_reloads_total", "success"))
    policy = yaml.safe_load(POLICY.read_text())
    rules = {rule["name"]: rule for rule in policy["filters"]}
    rules["few-per-node"]["match"]["podSelector"] = f"app in (app-1,app-2,app-{4 + reloads})"
    rules["new-kernel"]["expression"] += f" && node.status.nodeInfo.osImage != 'version {reloads}'"
    path.with_suffix(".new").write_text(yaml.safe_dump(policy))
    path.with_suffix(".new").replace(path)
    extender.process.send_signal(signal.SIGHUP)
    extender.process.wait_until(lambda: extender.metric("extender_policy_reloads_total", "success") > reloads)


def _collect(extender):
    before = extender.process.output().count("collected on request")
    extender.process.send_signal(signal.SIGUSR1)
    extender.process.wait_until(lambda: extender.process.output().count("collected on request") > before)


def stalls(seed):
    """The longest single call during a relist, a policy reload and a full garbage collection.

    Calls with 500 names follow each other without a pause, under the updates of `churn`, until a second after the work
    has ended. There are two relists of every kind, then five reloads, then five collections. The longest call in five
    seconds with none of these shows what the machine itself adds.
    """
    workload, path = large(seed), servers.scratch("policy.yaml")
    path.write_text(POLICY.read_text())
    turns = workload.sampled_turns(500)
    with (
        servers.live_extender(workload, policy=path, python=("-c", COLLECTING)) as (api, extender),
        extender.connect() as connection,
    ):

        def longest_call(action, repeats):
            def work():
                action()
                time.sleep(1)

            start = time.monotonic()
            times = [ms for _ in range(repeats) for pair in _turns_during(work, connection, turns) for ms in pair]
            seconds = (time.monotonic() - start) / repeats - 1
            return {"calls": len(times), "maxMs": max(times), "p99Ms": quantile(times, 0.99), "workSeconds": seconds}

        api.control(churn=CHURN)
        longest_call(lambda: None, 1)
        values = longest_call(lambda: None, 5)
        yield Row("Longest call with only watch updates", f"{values['maxMs']:.0f} ms", values=values)
        for during, action, repeats in (
            ("a relist", lambda: relist(api, extender), 2),
            ("a reload", lambda: _reload(extender, path), 5),
            ("a garbage collection", lambda: _collect(extender), 5),
        ):
            values = longest_call(action, repeats)
            longest = values["maxMs"]
            yield Row(f"Longest call during {during}", f"{longest:.0f} ms", "under 100 ms", longest < 100, values)
        _catch_up(api, extender, turns)
