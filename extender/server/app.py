"""The routes. A handler decodes, calls the extender and encodes."""

import asyncio
import io
import logging
import select
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import orjson
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from extender.apiserver.errors import ApiError
from extender.protocol import calls, replies
from extender.protocol.calls import InvalidCall, NodesCall
from extender.protocol.replies import Reply
from extender.scheduling.new_pods import NOT_ADMITTED, explain_new_pod
from extender.server.metrics import registry
from extender.server.service import Service
from extender.support.cpu_limit import OutOfTime
from extender.support.errors import ExtenderError

log = logging.getLogger(__name__)

MAX_BODY = 256 << 20  # 5,000 full nodes take 30 to 100 MB.
_PIECES_PER_WRITE = 64
_PEER_CLOSED = getattr(select, "POLLRDHUP", select.POLLHUP)  # Only Linux has the first.
_JSON = {"Content-Type": "application/json"}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Decide = Callable[[bytes, web.Request], Awaitable[Reply]]
VERBS = web.AppKey("verbs", dict[str, Handler])  # By path.


class TooLarge(InvalidCall):
    pass


class Undecided(Exception):
    """A valid call that has no answer."""


def monitoring_app(service: Service) -> web.Application:
    """Health and metrics: safe to expose, since it decides nothing and names no pod."""
    collectors = registry(service)

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        cause = service.source.unready()
        return web.Response(text=f"{cause or 'ok'}\n", status=503 if cause else 200)

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(collectors), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    return app


def full_app(service: Service) -> web.Application:
    routes = _Routes(service)
    app = monitoring_app(service)

    async def release_gangs(_: web.Application) -> None:
        """A bind at a barrier would keep the process from stopping, and the rest of its gang can no longer call."""
        service.extender.gangs.stand_down("was being placed by an extender that stopped")

    app.on_shutdown.append(release_gangs)
    app[VERBS] = {
        "/filter": routes.verb("filter", routes.filter, replies.error),
        "/prioritize": routes.verb("prioritize", routes.prioritize, lambda _: b"[]"),
        # A veto, not an error: after an error, a scheduler with `ignorable` evicts its own victims.
        "/preempt": routes.verb("preempt", routes.preempt, lambda _: replies.preempted(None)),
        "/bind": routes.verb("bind", routes.bind, replies.error),
    }
    app.add_routes(
        [
            *(web.post(path, handler) for path, handler in app[VERBS].items()),
            web.get("/explain/{namespace}/{name}", routes.explain),
            web.post("/explain", routes.explain),
        ]
    )
    return app


def verbs_first(app: web.Application, route: Callable[[Any], Awaitable[web.StreamResponse]]) -> Callable[[Any], Any]:
    """A handler for the low-level server, which spares the scheduler's calls the router. They need nothing of it."""
    verbs = app[VERBS]

    def handle(request: web.Request) -> Awaitable[web.StreamResponse]:
        plain = request.method == "POST" and hdrs.EXPECT not in request.headers
        return verbs.get(request.raw_path, route)(request) if plain else route(request)

    return handle


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service, self._extender, self._source = service, service.extender, service.source
        self._race, self._siblings = service.binder.race, service.binder.siblings

    def verb(self, name: str, decide: Decide, give_up: Callable[[str], bytes]) -> Handler:
        service = self._service

        async def handle(request: web.Request) -> web.StreamResponse:
            started = perf_counter()
            status, result, body = 200, "success", b""
            try:
                body = await _read(request)
                reply = await decide(body, request)
            except InvalidCall as error:
                # The scheduler drops the body of a 400, so this is the only place where the cause shows.
                log.warning("invalid call", extra={"verb": name, "cause": str(error)})
                status, result, reply = _status(error), "invalid", replies.error(str(error))
            except (Undecided, OutOfTime) as error:
                result, reply = "error", give_up(str(error))
            except Exception as error:
                log.exception("internal error", extra={"verb": name})
                result, reply = "error", give_up(f"internal error in the extender: {type(error).__name__}")
            response = _response(status, reply)
            try:
                await response.prepare(request)
                if isinstance(reply, list):
                    for start in range(0, len(reply), _PIECES_PER_WRITE):
                        await response.write(b"".join(reply[start : start + _PIECES_PER_WRITE]))
                await response.write_eof()
            except ConnectionError:
                result = "error" if status == 200 else result
            seconds = perf_counter() - started
            service.durations[name, result].observe(seconds)
            if service.recorder and status == 200:
                service.recorder.add(name, body, b"".join(reply) if isinstance(reply, list) else reply, seconds)
            return response

        return handle

    async def filter(self, body: bytes, request: web.Request) -> Reply:
        races = self._extender.policy.shortlists and self._source.api
        call = self._nodes_call(body)
        if races and await self._race.wait_before_shortlist(call.offer.view.rows):
            call = self._nodes_call(body)  # Rows may have changed meanwhile.
        if self._source.api and await self._siblings.wait_for_bind_call(call.pod):
            call = self._nodes_call(body)
        if self._extender.policy.gangs and await self._service.gang_planner.await_plan(call.pod):
            call = self._nodes_call(body)
        result = self._extender.filter(call.pod, call.offer)
        if self._source.api:
            self._siblings.filtered(call.pod, result)
        if races and len(passing := call.offer.view.rows.compress(result.passing)):
            self._race.scored(call.pod, passing)
        # After an error the scheduler does not mark the pod Unschedulable, so autoscalers leave it to its stand-in.
        if (parked := self._extender.scale_ups.parked(call.pod)) and not result.passing.any():
            return replies.error(parked)
        # A recording keeps its reasons, since `diff` tells by them which nodes passed.
        return replies.filtered(call, result, brief=self._extender.policy.shortlists and not self._service.recorder)

    async def prioritize(self, body: bytes, request: web.Request) -> bytes:
        call = self._nodes_call(body)
        scores = self._extender.prioritize(call.pod, call.offer)
        races = self._extender.policy.packs and self._source.api
        if races and await self._race.wait_if_tied(call.pod, call.offer.view.rows, scores):
            call = self._nodes_call(body)  # Rows may have changed meanwhile.
            scores = self._extender.prioritize(call.pod, call.offer)
        self._race.scored(call.pod, call.offer.view.rows)
        return replies.prioritized(call.offer, scores)

    async def preempt(self, body: bytes, request: web.Request) -> bytes:
        pod, proposals = calls.read_preempt_call(body)
        self._require_sync()
        if self._extender.policy.gangs:
            await self._service.gang_planner.await_plan(pod)
        return replies.preempted(self._extender.preempt(pod, proposals))

    async def bind(self, body: bytes, request: web.Request) -> bytes:
        binding = calls.read_bind_call(body)
        self._require_sync()
        if error := await self._service.binder.bind(binding, lambda: _has_hung_up(request)):
            raise Undecided(error)
        return replies.error("")

    async def explain(self, request: web.Request) -> web.Response:
        try:
            self._require_sync()
            if request.method == "POST":
                return await self._explain_manifest(await _read(request))
            if not (pod := await self._source.fetch_pod(request.match_info["namespace"], request.match_info["name"])):
                return _error(404, "there is no pod {namespace}/{name}".format_map(request.match_info))
        except InvalidCall as error:
            return _error(_status(error), str(error))
        except (Undecided, ApiError, ExtenderError) as error:
            return _error(503, str(error))
        gang = await self._service.gang_planner.outlook(pod)
        return web.Response(body=orjson.dumps(self._extender.explain(pod, gang=gang)), headers=_JSON)

    async def _explain_manifest(self, body: bytes) -> web.Response:
        pods, answers = calls.read_explain_call(body), []
        for pod in pods:
            gang = await self._service.gang_planner.outlook(pod.record(self._extender.cluster.priority_classes))
            answers.append(
                orjson.dumps(explain_new_pod(self._extender, pod, NOT_ADMITTED, named=len(pods) > 1, gang=gang))
            )
            await asyncio.sleep(0)  # The scheduler's calls do not wait for all of them.
        return web.Response(body=b"[%b]" % b",".join(answers) if len(pods) > 1 else answers[0], headers=_JSON)

    def _nodes_call(self, body: bytes) -> NodesCall:
        call = calls.read_nodes_call(body, self._extender.cluster)
        self._require_sync()
        if call.nodes is None and not self._source.has_cluster:
            raise Undecided("the extender runs with --no-cluster and needs whole nodes: set nodeCacheCapable: false")
        return call

    def _require_sync(self) -> None:
        if not self._source.synced.is_set():
            raise Undecided("the extender has not finished its first sync with the cluster")


async def _read(request: web.Request) -> bytes:
    content, length = request.content, request.content_length or 0
    try:
        if length <= MAX_BODY:
            chunk = await content.readany()
            if content.at_eof():
                return chunk
            # Filled in place: a join would need twice the memory, and a buffer that grew would be copied many times.
            body = io.BytesIO(bytes(length))
            body.write(chunk)
            while body.tell() <= MAX_BODY:
                if content.at_eof():
                    body.truncate()
                    return body.getvalue()
                body.write(await content.readany())
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError) as error:
        raise InvalidCall(f"cannot read the body: {error}") from None
    raise TooLarge(f"the body is larger than {MAX_BODY >> 20} MiB")


def _has_hung_up(request: web.Request) -> bool:
    """Asks the kernel, since the event loop notices a close only after it has handled the call before it."""
    if not request.transport or request.transport.is_closing():
        return True
    poll = select.poll()
    poll.register(request.transport.get_extra_info("socket").fileno(), _PEER_CLOSED)
    return bool(poll.poll(0))


def _response(status: int, reply: Reply) -> web.StreamResponse:
    if isinstance(reply, bytes):
        return web.Response(body=reply, status=status, headers=_JSON)
    return web.StreamResponse(status=status, headers=_JSON | {"Content-Length": str(sum(map(len, reply)))})


def _status(error: InvalidCall) -> int:
    return 413 if isinstance(error, TooLarge) else 400


def _error(status: int, cause: str) -> web.Response:
    return web.Response(body=replies.error(cause), status=status, headers=_JSON)
