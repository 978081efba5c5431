from tests.chaos.faults import SURVIVABLE_FAULTS
from tests.chaos.replicas import can_name_hosts
from tests.chaos.run import run


def test_no_promise_is_broken_in_a_short_run(cluster):
    report = run(cluster, seed=1, seconds=20, groups=SURVIVABLE_FAULTS, follow_lease=can_name_hosts())
    assert report.passed, str(report)
    assert report.counts["evictions"] > report.counts["unattributed"], "there was no preemption to judge"
