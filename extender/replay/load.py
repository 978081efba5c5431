"""Sends the calls and times them."""

import asyncio
import math
import signal
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from yarl import URL

from extender.errors import ExtenderError
from extender.recording import Call, Verb
from extender.replay.connection import CallFailed, Connection, request_head
from extender.replay.replies import fault
from extender.replay.results import Results

# The event loop's timers are good to about a millisecond, which is longer than a call to a fast extender takes.
TIMER_SLACK = 0.0015


@dataclass(frozen=True, kw_only=True)
class Target:
    url: str
    paths: Mapping[Verb, str]
    timeout: float
    tls: ssl.SSLContext | None = None
    server_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pace:
    concurrency: int = 1
    rate: float | None = None
    duration: float | None = None


class Load:
    """One run. Each of `concurrency` senders has a connection, and takes the next call when it has its reply."""

    def __init__(self, target: Target, pace: Pace, results: Results) -> None:
        self._target = target
        self._pace = pace
        self._results = results
        self._heads = {
            verb: request_head(URL(f"{target.url.rstrip('/')}/{path.lstrip('/')}"))
            for verb, path in target.paths.items()
        }
        self._start = 0.0
        self._answered = False

    async def run(self, calls: Iterable[Call]) -> None:
        """Fill in the results. Ctrl-C ends the run early and keeps what was measured."""
        numbered, cpu = enumerate(calls), time.process_time()
        target = self._target
        connections = [
            Connection(URL(target.url), target.tls, target.server_name) for _ in range(self._pace.concurrency)
        ]
        senders = [asyncio.create_task(self._send_all(connection, numbered)) for connection in connections]
        together = asyncio.gather(*senders)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, together.cancel)
        try:
            await together
        except asyncio.CancelledError:
            self._results.interrupted = True
        finally:
            self._results.seconds = time.perf_counter() - self._start
            self._results.cpu_seconds = time.process_time() - cpu
            for sender in senders:
                sender.cancel()
            await asyncio.wait(senders)
            for connection in connections:
                connection.close()

    async def _send_all(self, connection: Connection, calls: Iterator[tuple[int, Call]]) -> None:
        rate, duration = self._pace.rate, self._pace.duration or math.inf
        for number, call in calls:
            now = time.perf_counter()
            if number == 0:
                self._start = now
            # Timed from when it was due, a call also shows the wait that a slow call before it caused.
            due = self._start + number / rate if rate else now
            if due - self._start >= duration:
                await _sleep_until(self._start + duration)
                return
            if rate and now - self._start >= duration + TIMER_SLACK:
                self._results.unsent = max(self._results.unsent, math.ceil(duration * rate) - number)
                return
            await _sleep_until(due)
            await self._send(connection, call, due)

    async def _send(self, connection: Connection, call: Call, due: float) -> None:
        try:
            async with asyncio.timeout(self._target.timeout):
                status, reply = await connection.post(self._heads[call.verb], call.body)
        except TimeoutError:
            took, why = time.perf_counter() - due, f"no reply within {self._target.timeout:g}s"
            connection.close()  # Or the late reply would be taken for the next call's.
            self._results.add(call.verb, took, why, call.line)
        except CallFailed as error:
            if not self._answered:
                hint = f" ({error.hint})" if error.hint else ""
                raise ExtenderError(f"cannot call {self._target.url}: {error}{hint}") from None
            self._results.add(call.verb, time.perf_counter() - due, str(error), call.line)
        else:
            took, self._answered = time.perf_counter() - due, True
            self._results.add(call.verb, took, fault(call.verb, status, reply), call.line)


async def _sleep_until(moment: float) -> None:
    while (wait := moment - time.perf_counter()) > 0:
        await asyncio.sleep(max(wait - TIMER_SLACK, 0))
