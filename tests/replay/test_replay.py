"""`extender replay` against a scripted extender, which can be slow or wrong on demand."""

import json
import os
import pty
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner

from extender.cli import main
from extender.replay import feed
from extender.replay.replies import fault
from extender.replay.results import Results

RECORDED = Path(__file__).parents[1] / "data/recorded-1.34/names.jsonl"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.calls.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        reply = self.server.answer(self.path, len(self.server.calls))
        if reply is None:
            self.close_connection = True
            return
        if isinstance(reply, tuple):  # As it is to go on the wire, and whether to hang up after it.
            self.wfile.write(reply[0])
            self.close_connection = reply[1]
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *args):
        pass


def accept(path, number):
    return b"[]" if path.endswith("prioritize") else b"{}"


def slow(seconds, only=None):
    def answer(path, number):
        time.sleep(seconds if only in (None, number) else 0)
        return accept(path, number)

    return answer


@pytest.fixture
def serve():
    servers = []

    def start(answer=accept, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer, server.calls = answer, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def filters(tmp_path):
    def write(count, ending=""):
        lines = (json.dumps({"verb": "filter", "body": {"n": n}}) + "\n" for n in range(count))
        (tmp_path / "calls.jsonl").write_text("".join(lines) + ending)
        return tmp_path / "calls.jsonl"

    return write


def replay(file, url, *flags):
    return CliRunner().invoke(main, ["replay", str(file), "--url", url, *map(str, flags)], catch_exceptions=False)


def report(*args):
    return json.loads(replay(*args, "-o", "json").stdout)


def test_calls_arrive_in_order_and_binds_only_on_request(serve):
    recorded = [(f"/{call['verb']}", call["body"]) for call in map(json.loads, RECORDED.read_text().splitlines())]
    careful, binding = serve(), serve()
    result = replay(RECORDED, careful.url, "-o", "json")
    replay(RECORDED, binding.url, "--bind")
    assert binding.calls == recorded
    assert careful.calls == [call for call in recorded if call[0] != "/bind"]
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["calls"], summary["errors"]) == (0, 22, 0)
    assert {verb: of["calls"] for verb, of in summary["verbs"].items()} == {"filter": 12, "prioritize": 7, "preempt": 3}
    assert "Binds left out: 12" in result.stderr


def test_another_extender_may_name_its_verbs_otherwise(serve):
    server = serve()
    replay(RECORDED, f"{server.url}/prefix/", "--verb", "filter=predicates/all", "--verb", "preempt=")
    assert {path for path, _ in server.calls} == {"/prefix/predicates/all", "/prefix/prioritize"}


def test_the_report_has_quantiles_and_a_histogram_of_every_call(serve):
    headline, quantiles, histogram = replay(RECORDED, serve().url).stdout.split("\n\n")
    assert headline.startswith("22 calls in ")
    assert [row.split()[:3] for row in quantiles.splitlines()[1:]] == [
        ["filter", "12", "0"],
        ["prioritize", "7", "0"],
        ["preempt", "3", "0"],
    ]
    assert sum(int(row.split()[1]) for row in histogram.splitlines()[1:]) == 22


def test_quantiles_are_the_times_of_real_calls():
    results = Results(seconds=4)
    for milliseconds in range(200, 0, -1):
        results.add("filter", milliseconds / 1000, None, 1)
    expected = {"calls": 200, "errors": 0, "p50Ms": 100, "p90Ms": 180, "p99Ms": 198, "maxMs": 200}
    assert (results.to_json()["verbs"], results.to_json()["perSecond"]) == ({"filter": expected}, 50)


@pytest.mark.parametrize(
    ("verb", "status", "reply", "expected"),
    [
        ("filter", 200, b'{"NodeNames":[],"FailedNodes":{"Error":"a node of that name"},"Error":""}', None),
        ("filter", 200, b'{"Error":"not ready"}', "Error: not ready"),
        ("bind", 200, b'{"error":"gone"}', "Error: gone"),
        ("bind", 200, b'{"Error":null}', None),
        ("bind", 200, b"", "the reply is not the protocol's JSON"),
        ("filter", 200, b"[]", "the reply is not an object"),
        ("filter", 400, b'{"Error":"no Pod"}', "HTTP 400: no Pod"),
        ("preempt", 404, b"404 page not found", "HTTP 404"),
        ("prioritize", 200, b"null", None),
        ("prioritize", 200, b'\n[{"Host":"a","Score":1}]', None),
        ("prioritize", 200, b'[{"Host":', "the reply is not the protocol's JSON"),
        ("prioritize", 200, b"{}", "the reply is not a list"),
    ],
)
def test_what_counts_as_an_error(verb, status, reply, expected):
    assert fault(verb, status, reply) == expected


def test_errors_fail_the_run_and_print_as_plain_text(serve, filters):
    server = serve(lambda path, number: {2: b'{"Error":"[red]no\\u001b[2J"}', 3: None}.get(number, b"{}"))
    result = replay(filters(4), server.url)
    assert result.exit_code == 1
    assert "4 calls" in result.stdout
    assert "1 x filter: Error: [red]no\\x1b[2J (first at line 2)" in result.stdout
    assert "1 x filter: the connection was closed before the whole reply came (first at line 3)" in result.stdout


@pytest.mark.parametrize(
    ("wire", "hang_up", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n", False, None),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}", True, None),
        (b"HTTP/1.0 200 OK\r\n\r\n{}", True, None),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", False, None),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}", True, "the connection was closed before"),
        (b"hello\r\n\r\n", True, "the reply is not HTTP"),
    ],
    ids=["chunked", "closing", "until the end", "after a 100", "cut off", "not HTTP"],
)
def test_however_one_reply_comes_the_next_call_goes_on(serve, filters, wire, hang_up, cause):
    server = serve(lambda path, number: (wire, hang_up) if number == 2 else b"{}")
    result = json.loads(replay(filters(4), server.url, "-o", "json").stdout)
    assert (result["calls"], result["errors"], len(server.calls)) == (4, bool(cause), 4)
    assert all(cause in each for each in result["errorCauses"])


def test_a_call_that_hangs_is_an_error(serve, filters):
    release = threading.Event()
    summary = report(filters(1), serve(lambda *_: release.wait(60) and None).url, "--timeout", "50ms")
    release.set()
    assert summary["errorCauses"] == {"filter: no reply within 0.05s": 1}


@pytest.mark.parametrize(("limit", "status"), [("10ms", 1), ("10", 1), ("1m", 0)])
def test_max_p99_decides_the_exit_status(serve, filters, limit, status):
    result = replay(filters(3), serve(slow(0.02, only=2)).url, "--max-p99", limit)
    assert result.exit_code == status
    assert ("The p99 of filter" in result.stderr) == bool(status)


def test_at_a_fixed_rate_one_stall_shows_in_the_calls_that_it_held_up(serve, filters):
    summary = report(filters(20), serve(slow(0.3, only=1)).url, "--rate", 100)
    assert summary["verbs"]["filter"]["p50Ms"] >= 200


def test_a_fixed_rate_is_never_exceeded(serve, filters):
    assert report(filters(21), serve().url, "--rate", 100, "--concurrency", 4)["seconds"] >= 0.2


def test_falling_behind_the_rate_is_reported(serve, filters):
    result = replay(filters(3), serve(slow(0.05)).url, "--rate", 1000, "--duration", "200ms", "-o", "json")
    summary = json.loads(result.stdout)
    assert summary["calls"] <= 5
    assert summary["calls"] + summary["unsent"] == 200
    assert "fell behind" in result.stderr


def test_concurrency_keeps_that_many_calls_under_way(serve, filters):
    together = threading.Barrier(4, timeout=30)
    server = serve(lambda *_: together.wait() >= 0 and b"{}")
    summary = report(filters(8), server.url, "--concurrency", 4, "--timeout", "30s")
    assert (summary["calls"], summary["errors"]) == (8, 0)


@pytest.mark.parametrize("keep_bytes", [1 << 20, 50], ids=["kept in memory", "read again"])
def test_a_cut_off_recording_repeats_with_one_warning(filters, monkeypatch, keep_bytes):
    monkeypatch.setattr(feed, "KEEP_BYTES", keep_bytes)
    warnings = []
    calls = iter(feed.Feed(filters(3, '{"verb":"fil'), ["filter"], repeat=True, warn=warnings.append))
    assert [next(calls).line for _ in range(10)] == [1, 2, 3, 1, 2, 3, 1, 2, 3, 1]
    assert len(warnings) == 1


def test_a_duration_outlasts_the_recording(serve, filters):
    summary = report(filters(1), serve().url, "--duration", "1s")
    assert summary["calls"] > 1
    assert summary["seconds"] >= 1


def test_a_call_is_sent_before_the_next_line_is_read(serve, filters):
    server = serve()
    result = replay(filters(2, "rubbish\n"), server.url)
    assert (result.exit_code, len(server.calls)) == (2, 2)
    assert "calls.jsonl:3: " in result.stderr


def test_mutual_tls(serve, filters, tmp_path):
    ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("extender.example").configure_cert(context)
    ca.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = ca.issue_cert("scheduler")
    for name, pem in {"ca": ca.cert_pem, "cert": client.cert_chain_pems[0], "key": client.private_key_pem}.items():
        pem.write_to_path(tmp_path / name)
    file, url = filters(2), serve(tls=context).url
    trust = ["--ca", tmp_path / "ca", "--tls-server-name", "extender.example"]

    assert replay(file, url, *trust, "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key").exit_code == 0
    assert "--tls-cert" in replay(file, url, *trust).stderr
    assert "certificate is not trusted" in replay(file, url).stderr
    assert "not a PEM certificate and its key" in replay(file, url, "--tls-cert", tmp_path / "cert").stderr
    assert "https://" in replay(file, url.replace("https", "http")).stderr


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (1, [], "Connection refused"),
        (0, [], "has no call to send"),
        (1, ["--url", "localhost:8888"], "must look like http://"),
        (1, ["--url", "http://127.0.0.1:port"], "Port"),
        (1, ["--duration", "soon"], "--duration"),
        (1, ["--rate", "nan"], "--rate"),
        (1, ["--verb", "score=x"], "VERB=PATH"),
        (1, ["--tls-server-name", "x"], "https://"),
    ],
)
def test_what_cannot_run_says_why(filters, count, flags, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = replay(filters(count), f"http://127.0.0.1:{closed.getsockname()[1]}", *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_results(serve, filters):
    server = serve(slow(0.01))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "extender", "replay", filters(1), "--url", server.url, "--duration", "1m"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, "-o", "json"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        while len(server.calls) < 2 or b" calls" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        summary = json.loads(process.stdout.read())
    os.close(screen)
    assert process.returncode == 130
    assert summary["calls"] >= 1
