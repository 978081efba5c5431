"""The benchmark's scenarios and arithmetic, on a made-up trace."""

import pytest
from click.testing import CliRunner

from bench.preemption.__main__ import ALONE, POLICIES, main, table
from bench.preemption.scenario import NODE_FILE, TASK_FILE, Scenario, Size, Task, Trace
from extender.policy.load import load_policy


@pytest.fixture
def data(tmp_path):
    nodes = ["sn,cpu_milli,memory_mib,gpu", *(f"node-{i},16000,65536,4" for i in range(10))]
    tasks = ["name,cpu_milli,memory_mib,num_gpu,deletion_time,scheduled_time", "never-ran,1000,1024,1,50,"]
    tasks += [f"task-{i},{1000 * (i % 7)},1024,{i % 3},1100,1000" for i in range(99)]
    for name, lines in (NODE_FILE, nodes), (TASK_FILE, tasks):
        (tmp_path / name).write_text("\r\n".join(lines), "utf-8-sig")
    return tmp_path


def test_a_scenario_depends_on_its_seed_alone_and_overfills_no_node(data):
    scenario = Trace(data).draw(1, 5, 20)
    assert scenario == Trace(data).draw(1, 5, 20) != Trace(data).draw(2, 5, 20)
    running = scenario.running.values()
    for name, size in scenario.nodes.items():
        assert size.holds(list(map(sum, zip(*(task.size for task in running if task.node == name), strict=True))))
    assert all(0 <= task.seconds <= 100 for task in running)
    assert len({task.name for task in scenario.preemptors} - {"never-ran", *scenario.running}) == 20


def test_work_is_the_time_run_times_the_size():
    tasks = Task("a", Size(4000, 10, 2), 1800, "node"), Task("b", Size(1000, 50, 0), 7200, "node")
    scenario = Scenario({"node": Size(16000, 100, 4)}, {task.name: task for task in tasks}, [])
    assert scenario.work(["a", "b"]) == {"GPU-hours": 1, "core-hours": 4, "node-hours": 1.25}


def test_the_table_compares_seed_by_seed():
    rows = [
        {"seed": seed, "arm": arm, "placed": 5, "evicted": ["a"], "lost": {"hours": hours}}
        for arm, lost in {ALONE: [10, 100, 1], "policy": [5, 90, 2]}.items()
        for seed, hours in enumerate(lost)
    ]
    assert table(rows).splitlines()[-1] == "| policy | 15 | 3 | 97.00; median -10.0% (-50.0% to +100.0%) |"


def test_its_policies_are_valid():
    assert [len(load_policy(path).preemption.costs) for path in POLICIES] == [1, 1]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (None, "cannot read"),
        ("sn,cpu\na,1", "has no column 'cpu_milli'"),
        ("sn,cpu_milli,memory_mib,gpu\na,many,1,1", f"{NODE_FILE}:2:"),
        ("sn,cpu_milli,memory_mib,gpu\na,1,1,1", "only 1 nodes"),
    ],
)
def test_a_bad_trace_is_reported(data, nodes, message):
    (data / NODE_FILE).write_text(nodes) if nodes else (data / NODE_FILE).unlink()
    result = CliRunner().invoke(main, ["--data", str(data)])
    assert result.exit_code == 2
    assert message in result.stderr
