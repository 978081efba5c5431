import contextlib
import json

import pytest

from extender.sources.choice import SourceChoice
from tests.inprocess import serving


@pytest.fixture
async def start(tmp_path):
    """Starts an extender on a snapshot of the objects, or with none on --no-cluster."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*objects, policy=None):
            (path := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
            choice = SourceChoice(snapshots=[path]) if objects else SourceChoice(no_cluster=True)
            return await stack.enter_async_context(serving(choice, policy))

        yield start
