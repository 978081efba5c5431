import contextlib
import io
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from extender.sandbox.controlplane import ControlPlane
from tests.chaos.replicas import can_name_hosts
from tests.chaos.report import counts_line
from tests.chaos.run import run
from tests.conftest import VERSION
from tests.harness import Cluster


@click.command()
@click.argument("seeds", nargs=-1, type=int, required=True)
@click.option("--seconds", type=click.IntRange(min=1), required=True, help="How long the faults of each seed go on.")
@click.option("--no-lease", is_flag=True, help="Run the extenders without --follow-lease, so that both write.")
def main(seeds, seconds, no_lease):
    """Run each seed on a control plane of its own. The logs of a seed that fails are kept."""
    if not (no_lease or can_name_hosts()):
        raise click.UsageError("`unshare` cannot give each replica a hostname here. Use --no-lease.")
    totals, passed = Counter(), True
    for seed in seeds:
        directory = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
        try:
            with (
                contextlib.redirect_stdout(io.StringIO()),  # Cluster prints the end of each log, for pytest.
                ControlPlane(directory, version=VERSION) as plane,
                Cluster(plane, directory) as cluster,
            ):
                report = run(cluster, seed, seconds, follow_lease=not no_lease)
        except Exception as error:
            error.add_note(f"Seed {seed} could not finish. Its logs are in {directory}.")
            raise
        print(report, flush=True)
        totals.update(report.counts)
        passed &= report.passed
        if report.passed:
            shutil.rmtree(directory)
    print(counts_line("total", totals))
    sys.exit(not passed)


main(prog_name="python -m tests.chaos")
