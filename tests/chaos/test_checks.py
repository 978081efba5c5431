"""Each check can fail, and passes what is right, on records that are written by hand."""

from dataclasses import replace

import pytest

from tests.chaos.checks import judge
from tests.chaos.policy import ZONE
from tests.chaos.record import Change, Node, Pod, Record
from tests.chaos.report import Report


class Script:
    """Nodes a1, a2 and b1, of 2 CPUs and in zones a and b, filled with pods a1-x, a1-y and so on."""

    def __init__(self):
        self.record = Record([], {})
        self.now = 0
        self._objects = {}
        for node in ("a1", "a2", "b1"):
            self._write(Node(node, 2, {"kubernetes.io/hostname": node, ZONE: node[0]}))
            for letter in "xy":
                self.add(f"{node}-{letter}", priority=0, node=node)

    def add(self, name, *, priority=100, **fields):
        self._write(Pod(name, priority=priority, **fields))

    def set(self, name, **fields):
        self._write(replace(self._objects[name], **fields))

    def delete(self, *names):
        for name in names:
            self._write(self._objects[name], deleted=True)

    def bind(self, name, node):
        self.set(name, node=node, nominated=None)

    def add_and_bind(self, name, node, **fields):
        self.add(name, **fields)
        self.bind(name, node)

    def evict(self, victim, *, by):
        self.set(victim, preempted=True)
        self.set(victim, terminating=True)
        self.record.preemptors[victim] = by

    def preempt(self, name, *victims):
        """The pod is nominated, and its victims are evicted and end."""
        self.set(name, nominated=victims[0][:2])
        for victim in victims:
            self.evict(victim, by=name)
        self.delete(*victims)

    def found(self, check):
        return [violation.text for violation in judge(self.record)[1][check]]

    def _write(self, obj, deleted=False):
        self._objects[obj.name] = obj
        self.record.changes.append(Change(self.now, obj, deleted))


@pytest.fixture
def script():
    return Script()


def test_a_preemption_that_goes_well_breaks_nothing(script):
    script.add("p", cpu=2)
    script.preempt("p", "a1-x", "a1-y")
    script.bind("p", "a1")
    counts, violations = judge(script.record)
    assert {name: count for name, count in counts.items() if count} == {"binds": 1, "evictions": 2}
    assert not any(violations.values())


def test_a_limit_counts_over_its_domain_and_leaves_out_terminating_pods(script):
    script.delete("a1-x", "a2-x", "a2-y", "b1-x")
    script.add_and_bind("q1", "a1", app="quorum")
    script.add_and_bind("q2", "b1", app="quorum")
    script.set("q1", terminating=True)
    script.add_and_bind("q3", "a2", app="quorum")
    assert not script.found("broken_limits")

    script.delete("q1")
    script.add_and_bind("q4", "a1", app="quorum")
    assert script.found("broken_limits") == [f"q4 was bound to a1, where the limit of 1 per {ZONE} was used by q3"]


def test_a_terminating_pod_still_takes_up_room(script):
    script.set("a1-x", terminating=True)
    script.add_and_bind("p", "a1")
    assert script.found("broken_limits") == ["p was bound to a1, where 2 of its 2 CPUs were taken"]


def test_a_protected_pod_may_be_deleted_but_not_evicted(script):
    for name in ("a1-x", "a1-y", "a2-x"):
        script.set(name, app="training")
    script.add("p")
    script.set("a1-x", terminating=True)
    script.evict("a1-x", by="p")
    assert not script.found("protected_evictions")

    script.evict("a1-y", by="p")
    script.evict("a2-x", by="p")
    del script.record.preemptors["a2-x"]
    assert script.found("protected_evictions") == ["a1-y was evicted for p", "a2-x was evicted for an unknown pod"]
    assert judge(script.record)[0]["unattributed"] == 1


def higher_pod_with_room_for_both(script):
    script.delete("a1-y")
    script.add_and_bind("rival", "a1", priority=200)


def higher_pod_nominated(script, victim, **fields):
    script.add("rival", priority=200, **fields)
    script.preempt("rival", victim)


def into_the_zone(script, priority):
    script.delete("a2-x")
    script.add_and_bind("rival", "a2", app="quorum", priority=priority)


MEANWHILE = {
    "nothing": (False, lambda s: None),
    "the nomination is withdrawn": (False, lambda s: s.set("p", nominated=None)),
    "a lower pod takes the room": (False, lambda s: s.add_and_bind("rival", "a1", priority=0)),
    "an equal takes the room": (False, lambda s: s.add_and_bind("rival", "a1")),
    "an equal is nominated there": (False, lambda s: s.add("rival") or s.set("rival", nominated="a1")),
    "an equal takes the place in the zone": (False, lambda s: into_the_zone(s, 100)),
    "a higher pod lands, with room for both": (False, higher_pod_with_room_for_both),
    "a higher pod preempts elsewhere": (False, lambda s: higher_pod_nominated(s, "a2-x")),
    "another node goes": (False, lambda s: s.delete("a2")),
    "a higher pod takes the room": (True, lambda s: s.add_and_bind("rival", "a1", priority=200)),
    "the same, while a neighbour ends": (
        True,
        lambda s: s.set("a1-y", terminating=True) or s.add_and_bind("rival", "a1", priority=200),
    ),
    "a higher pod takes the place in the zone": (True, lambda s: into_the_zone(s, 200)),
    "a higher pod preempts there": (True, lambda s: higher_pod_nominated(s, "a1-y")),
    "a higher pod preempts for the place in the zone": (True, lambda s: higher_pod_nominated(s, "a2-x", app="quorum")),
    "the node goes": (True, lambda s: s.delete("a1")),
    "the node is cordoned for a while": (True, lambda s: s.set("a1", cordoned=True) or s.set("a1", cordoned=False)),
}


@pytest.mark.parametrize(("justified", "meanwhile"), MEANWHILE.values(), ids=MEANWHILE)
def test_a_pod_may_preempt_again_only_if_it_has_rightly_lost_its_place(script, justified, meanwhile):
    script.add("p", app="quorum")
    script.preempt("p", "a1-x")
    meanwhile(script)
    script.preempt("p", "b1-x")
    assert script.found("repeat_evictions") == ([] if justified else ["p evicted b1-x on b1, after a1-x on a1"])
    assert judge(script.record)[0]["justified_repeats"] == justified


def test_one_lost_place_justifies_one_more_preemption(script):
    script.add("p")
    script.preempt("p", "a1-x")
    script.delete("a1")
    script.preempt("p", "a2-x")
    script.preempt("p", "b1-x")
    assert script.found("repeat_evictions") == ["p evicted b1-x on b1, after a2-x on a2"]


@pytest.mark.parametrize(("seconds", "repeats"), [(3, 0), (11, 1)])
def test_a_higher_pod_has_the_room_from_when_its_bind_begins(script, seconds, repeats):
    script.add("p")
    script.preempt("p", "a1-x")
    script.add("rival", priority=200)
    script.preempt("p", "a1-y")
    script.now += seconds
    script.bind("rival", "a1")
    assert len(script.found("repeat_evictions")) == repeats


@pytest.mark.parametrize(("priority", "seconds", "repeats"), [(200, 1, 0), (200, 11, 1), (100, 1, 1)])
def test_a_bind_under_way_when_the_nomination_is_cleared_may_have_taken_the_place(script, priority, seconds, repeats):
    script.add("p", app="quorum")
    script.preempt("p", "a1-x")
    script.delete("a2-x")
    script.add("rival", app="quorum", priority=priority)
    script.set("p", nominated=None)
    script.add_and_bind("lower", "a1", priority=0)
    script.now += seconds
    script.bind("rival", "a2")
    script.preempt("p", "b1-x")
    assert len(script.found("repeat_evictions")) == repeats


@pytest.mark.parametrize(
    ("nomination", "meanwhile", "repeats"),
    [
        ({}, lambda s: s.set("rival", nominated="a1"), 0),
        ({}, lambda s: s.set("p", nominated=None), 1),
        ({"woken_at": "now"}, lambda s: s.set("rival", nominated="a1"), 1),
    ],
    ids=["a higher pod is nominated there", "the nomination is withdrawn", "but a wake makes no place"],
)
def test_a_pod_has_its_place_from_before_its_victim_begins_to_end(script, nomination, meanwhile, repeats):
    script.add("p")
    script.add("rival", priority=200)
    script.set("p", nominated="a1", **nomination)
    meanwhile(script)
    script.evict("a1-x", by="p")
    script.preempt("p", "b1-x")
    assert len(script.found("repeat_evictions")) == repeats


def test_a_place_that_the_scheduler_never_wrote_down_cannot_be_kept(script):
    script.add("p")
    script.evict("a1-x", by="p")
    script.preempt("p", "b1-x")
    assert not script.found("repeat_evictions")


def test_a_victim_that_was_never_bound_is_not_a_repeat(script):
    script.add("p", cpu=2)
    script.add("being-bound", priority=0)
    script.preempt("p", "a1-x")
    script.evict("being-bound", by="p")
    assert not script.found("repeat_evictions")


def test_on_one_node_a_slow_preemption_is_not_a_repeat_but_a_second_one_is(script):
    script.add("large", cpu=2)
    script.preempt("large", "a1-x")
    script.preempt("large", "a1-y")
    assert not script.found("repeat_evictions")

    script.add("p")
    script.preempt("p", "b1-x")
    script.add_and_bind("rival", "b1", priority=0)
    script.preempt("p", "b1-y")
    assert script.found("repeat_evictions") == ["p evicted b1-y on b1, after b1-x on b1"]


def test_a_pending_pod_is_stranded_only_if_it_has_a_place(script):
    script.set("a1-x", app="quorum", priority=50)
    script.set("b1-x", app="training")
    script.set("b1-y", app="training")
    script.add("no-room", priority=0)
    script.add("limited", app="quorum")
    assert not script.found("stranded_pods")

    script.delete("a1-y")
    script.set("a1", cordoned=True)
    assert not script.found("stranded_pods")

    script.set("a1", cordoned=False)
    script.set("limited", nominated="a1")
    script.add("could-preempt", cpu=2)
    assert script.found("stranded_pods") == [
        "no-room is pending, and has a place on a1; nominated there: limited",
        "could-preempt is pending, and has a place on a1, a2; nominated there: limited",
    ]


def test_a_report_tells_the_faults_and_changes_that_led_to_a_violation(script, tmp_path):
    script.now = 60
    script.add("p")
    script.preempt("p", "a1-x")
    script.now = 62
    script.set("a2-x", terminating=True)
    script.preempt("p", "b1-x")
    script.bind("p", "b1")
    report = Report(7, script.record, [(1, "reload"), (61, "silent_proxy")], tmp_path)

    assert not report.passed
    counts, headline, *story = str(report).splitlines()
    assert counts.startswith("seed 7: binds=1 evictions=2 ") and " repeat_evictions=1 " in counts
    assert headline == "  repeat_evictions: p evicted b1-x on b1, after a1-x on a1"
    assert story[4:7] == [
        "    00:01:00.000 pod a1-x (cpu 1, priority 0) on a1, preempted, terminating, deleted",
        "    00:01:01.000 FAULT silent_proxy",
        "    00:01:02.000 pod p (cpu 1, priority 100) nominated to b1",
    ]
    for unrelated in ("a2-x", "FAULT reload"):
        assert unrelated not in str(report) and unrelated in (tmp_path / "timeline.txt").read_text()
