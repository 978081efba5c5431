"""A real Prometheus, and a target for it to scrape."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import yaml

from extender.sandbox import binaries
from extender.sandbox.process import Process, reserved_port
from tests.harness import wait_until
from tests.harness.http import fetch


class Prometheus:
    def __init__(self, url, process):
        self.url = url
        self.process = process

    def api(self, path, **parameters):
        status, text = fetch(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {text}"
        return json.loads(text)["data"]

    def values(self, query):
        """NaN is no value: a panel would show nothing for it."""
        samples = (series["value"][1] for series in self.api("query", query=query)["result"])
        return [float(sample) for sample in samples if sample != "NaN"]

    def wait_for(self, query):
        return wait_until(lambda: self.values(query), f"data for {query}")


@contextlib.contextmanager
def prometheus(directory, job, port, *, rule_files=(), interval="250ms"):
    """Scrapes one target. Labels that the target gives win, so that it can stand for several."""
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": "1s"},
        "rule_files": [str(path) for path in rule_files],
        "scrape_configs": [
            {"job_name": job, "honor_labels": True, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        ],
    }
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    with reserved_port() as own_port:
        command = [
            binaries.find("prometheus"),
            f"--config.file={directory}/prometheus.yaml",
            f"--storage.tsdb.path={directory}/tsdb",
            f"--web.listen-address=127.0.0.1:{own_port}",
        ]
        with Process("prometheus", command, directory / "prometheus.log") as process:
            url = f"http://127.0.0.1:{own_port}"
            process.wait_until(lambda: fetch(f"{url}/-/ready")[0] == 200)
            yield Prometheus(url, process)


@contextlib.contextmanager
def exporter(lines):
    """Answers each scrape with `lines()`. Gives its port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = "".join(f"{line}\n" for line in lines()).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
