"""The figures: kept in bench/out/results.json, measure by measure, and printed as a Markdown table."""

import json
import os
import platform
import time
from dataclasses import asdict, dataclass, field

import numpy as np

from bench.workload import OUT

RESULTS = OUT / "results.json"


@dataclass
class Row:
    measure: str
    figure: str
    goal: str = ""
    met: bool | None = None
    values: dict = field(default_factory=dict)  # the numbers behind the figure


def quantile(values, share):
    return float(np.quantile(values, share, method="inverted_cdf"))


def load():
    """The latest rows of each measure."""
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return {name: [Row(**row) for row in run["rows"]] for name, run in stored.items()}


def store(name, rows, seed, seconds):
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    stored[name] = {
        "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "seed": seed,
        "seconds": round(seconds),
        "machine": f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}",
        "rows": [asdict(row) for row in rows],
    }
    RESULTS.write_text(json.dumps(stored, indent=2) + "\n")


def table(rows):
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = [f"| {row.measure} | {row.figure} | {row.goal} | {verdicts[row.met]} |" for row in rows]
    return "\n".join(["| Measure | Figure | Goal | |", "|---|---|---|---|", *lines])
