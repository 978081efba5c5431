"""Changing the policy of a running process."""

import os
import signal
import threading

import pytest
import yaml

from tests.builders import node, pod
from tests.engines import policy
from tests.harness import Extender, wait_until

NODES = ["a", "b"]


def only(name):
    return {"filters": [{"name": "only", "type": "NodeSelector", "names": [name]}]}


def text(fields):
    return yaml.safe_dump({"apiVersion": "scheduler-extender/v1", "kind": "Policy", **fields})


def reloads(extender, result):
    return extender.metric("extender_policy_reloads_total", result=result)


def hash_in_force(extender):
    (sample,) = (each for each in extender.samples() if each.name == "extender_policy_info")
    return sample.labels["hash"]


def wait_fits(extender, name):
    wait_until(lambda: extender.fits(pod("p"), NODES) == {name}, f"the policy that allows {name}")


@pytest.fixture
def snapshot(tmp_path):
    (tmp_path / "nodes.yaml").write_text(yaml.safe_dump_all(map(node, NODES)))
    return "--snapshot", tmp_path / "nodes.yaml"


@pytest.fixture
def extender(tmp_path, snapshot):
    with Extender(tmp_path, *snapshot, policy=only("a")) as extender:
        yield extender


def test_a_file_written_in_place_is_noticed_even_with_the_same_size_and_time(extender):
    before = extender.policy_file.stat()
    extender.policy_file.write_text(text(only("b")))
    os.utime(extender.policy_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_fits(extender, "b")
    assert hash_in_force(extender) == policy(only("b")).hash


def test_the_symlink_swap_of_a_configmap_volume_is_noticed_each_time(tmp_path, snapshot):
    def publish(version, name):
        """As the kubelet does."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "policy.yaml").write_text(text(only(name)))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..1", "a")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    with Extender(tmp_path, *snapshot, "--policy", tmp_path / "policy.yaml") as extender:
        publish("..2", "b")
        wait_fits(extender, "b")
        publish("..3", "a")
        wait_fits(extender, "a")


def test_sighup_reloads_a_file_that_has_not_changed(extender):
    os.kill(extender.process.pid, signal.SIGHUP)
    wait_until(lambda: reloads(extender, "success") == 1, "the reload")


def test_an_invalid_or_missing_file_is_logged_and_counted_and_the_old_policy_stays(extender):
    good = extender.policy_file.read_text()
    spoilers = {
        "did you mean node?": lambda: extender.write_policy({"filters": [{"type": "CEL", "expression": "nod.a"}]}),
        "the file is empty": lambda: extender.policy_file.write_text(""),
        "No such file": extender.policy_file.unlink,
    }
    for count, (cause, spoil) in enumerate(spoilers.items(), 1):
        spoil()
        wait_until(lambda cause=cause: cause in extender.logs(), f"the log to say {cause}")
        assert reloads(extender, "error") == count
        assert extender.metric("extender_policy_last_reload_successful") == 0
        assert extender.is_ready()
        assert extender.fits(pod("p"), NODES) == {"a"}

    extender.policy_file.write_text(good)
    wait_until(lambda: extender.metric("extender_policy_last_reload_successful") == 1, "the old file to count as good")


def test_each_binding_carries_the_hash_of_the_policy_that_allowed_it(cluster):
    cluster.create(*map(node, NODES))
    extender = cluster.start(only("a"))
    cluster.create(pod("before"))
    assert cluster.wait_bound("before") == "a"
    extender.reload(only("b"))
    cluster.create(pod("after"))
    assert cluster.wait_bound("after") == "b"

    hashes = [cluster.pod(name)["metadata"]["annotations"]["scheduler-extender/policy"] for name in ("before", "after")]
    assert hashes == [policy(only("a")).hash, hash_in_force(extender)]
    assert hashes[0] != hashes[1]


HEAVY = {"annotations": {"heavy": "yes"}}
ONE_HEAVY = {"filters": [{"type": "PodLimit", "max": 1, "match": HEAVY}]}


def test_a_policy_that_reads_more_of_bound_pods_takes_over_whole_and_between_calls(cluster):
    cluster.create(*map(node, NODES), pod("there", node="a", **HEAVY))
    extender = cluster.start_extender(only("a"))
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            answers.append(extender.fits(pod("p", **HEAVY), NODES))

    caller = threading.Thread(target=keep_asking)
    caller.start()
    try:
        wait_until(lambda: answers, "a first answer")
        extender.reload(ONE_HEAVY)
        wait_until(lambda: answers[-1] == {"b"}, "the new policy to count the pod on a")
    finally:
        done.set()
        caller.join()
    # With the new rule but the old records, both nodes would have passed.
    assert answers == sorted(answers, key=min)
    assert all(len(each) == 1 for each in answers)


def test_a_reload_that_waits_for_the_api_server_gives_way_to_the_next(cluster):
    cluster.create(*map(node, NODES))
    extender = cluster.start_extender(only("a"))
    cluster.plane.api_server.kill()

    extender.write_policy(ONE_HEAVY)
    wait_until(lambda: "reading all pods again" in extender.logs(), "the reload to start")
    assert extender.fits(pod("p"), NODES) == {"a"}
    extender.write_policy(only("b"))
    wait_fits(extender, "b")
