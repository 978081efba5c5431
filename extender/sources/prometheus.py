"""Polling Prometheus in the background, so that no call waits for it."""

import asyncio
import logging
import math
import ssl
from pathlib import Path
from typing import Any

import aiohttp
import orjson

from extender.cluster.readings import Reading
from extender.cluster.state import Cluster
from extender.rules.prometheus import Prometheus, Query

log = logging.getLogger(__name__)

_MAX_REPLY = 32 << 20


class QueryError(Exception):
    pass


class Poller:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._settings = Prometheus()
        self._changed = asyncio.Event()
        self._said: dict[str, str] = {}  # The last complaint about each query, so that it is logged once.
        self.up: dict[str, bool] = {}

    def configure(self, settings: Prometheus) -> None:
        """Values stay for the queries that a reload leaves as they were."""
        old, self._settings = self._settings, settings
        same = {name for name in settings.queries if _identity(old, name) == _identity(settings, name)}
        self._cluster.readings = {name: each for name, each in self._cluster.readings.items() if name in same}
        self._said = {name: said for name, said in self._said.items() if name in same}
        self.up = {name: name in same and self.up[name] for name in settings.queries}
        self._changed.set()

    async def run(self) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                self._changed.clear()
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._follow(session, name)) for name in self._settings.queries]
                    await self._changed.wait()
                    for task in tasks:
                        task.cancel()

    async def poll_once(self) -> None:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(self._poll(session, name) for name in self._settings.queries))

    async def _follow(self, session: aiohttp.ClientSession, name: str) -> None:
        while True:
            await asyncio.gather(self._poll(session, name), asyncio.sleep(self._settings.interval))

    async def _poll(self, session: aiohttp.ClientSession, name: str) -> None:
        settings, asked = self._settings, self._cluster.clock()
        query = settings.queries[name]
        try:
            reply = await _ask(session, settings, query)
            reading, complaint = _read(reply, query, asked + settings.max_age)
        except QueryError as error:
            reading, complaint = None, str(error)
        if settings is not self._settings:
            return
        self.up[name] = bool(reading and reading.values)
        if reading:
            self._cluster.readings[name] = reading
            nodes = self._cluster.nodes.nodes.values()
            if self.up[name] and nodes and all(math.isnan(reading.of(node)) for node in nodes):
                self.up[name] = False
                complaint = f"no series names a node in its {query.node_label} label"
        # Causes of an outage vary from try to try; that it is one is news only once.
        news = complaint if self.up[name] else "down"
        if news != self._said.get(name, ""):
            self._said[name] = news
            if not complaint:
                log.info("Prometheus query works again", extra={"query": name})
            else:
                message = "Prometheus query is doubtful" if self.up[name] else "Prometheus query gives no values"
                log.warning(message, extra={"query": name, "cause": complaint})


def _identity(settings: Prometheus, name: str) -> tuple[str, ...] | None:
    query = settings.queries.get(name)
    return (settings.url, query.query, query.node_label) if query else None


async def _ask(session: aiohttp.ClientSession, settings: Prometheus, query: Query) -> Any:
    timeout = min(max(settings.interval, 2), 30)
    try:
        headers = {}
        if settings.bearer_token_file:  # Read each time, since it rotates.
            token = await asyncio.to_thread(Path(settings.bearer_token_file).read_text, "utf-8-sig")
            headers["Authorization"] = f"Bearer {token.strip()}"
        tls = await asyncio.to_thread(ssl.create_default_context, cafile=settings.ca_file) if settings.ca_file else True
        async with session.get(
            f"{settings.url.rstrip('/')}/api/v1/query",
            params={"query": query.query},
            headers=headers,
            ssl=tls,
            timeout=aiohttp.ClientTimeout(total=timeout),
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY:
                    raise QueryError("the result is too large: aggregate it to one series for each node")
    except TimeoutError:
        raise QueryError(f"no answer within {timeout:g}s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise QueryError(str(error) or type(error).__name__) from None
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        raise QueryError(f"the answer was {response.status} {response.reason}, and not JSON") from None


def _read(reply: Any, query: Query, expires: float) -> tuple[Reading, str]:
    """The values, and what is amiss with them."""
    try:
        if reply["status"] != "success":
            raise QueryError(str(reply.get("error", reply["status"]))[:500])
        if (kind := reply["data"]["resultType"]) != "vector":
            raise QueryError(f"the result is a {kind}, not an instant vector")
        result = [each for each in reply["data"]["result"] or () if "value" in each]
        labelled = [each for each in result if query.node_label in each["metric"]]
        series = [(each["metric"][query.node_label], float(each["value"][1])) for each in labelled]
        reading = Reading([each for each in series if math.isfinite(each[1])], expires)
        warnings = "; ".join(reply.get("warnings") or ())[:500]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise QueryError("the answer is not a Prometheus query result") from None
    if not result:
        return reading, "the result is empty"
    if not labelled:
        return reading, f"no series has the label {query.node_label}: set nodeLabel"
    if not reading.values:
        return reading, "every value is NaN or infinite"
    return reading, "some node has several series, of which the highest counts" if reading.repeated else warnings
