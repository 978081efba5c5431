"""`extender serve` as a process."""

import contextlib
import json
import sys

import yaml

from extender.sandbox.process import Process, reserved_port
from tests.harness.http import fetch, scrape
from tests.harness.waiting import wait_until


class Extender:
    """Runs while entered. `policy` is a dict or YAML text, and may leave out apiVersion and kind."""

    def __init__(self, directory, *flags, policy=None, name="extender", env=None, through=()):
        self.name = name
        self.policy_file = directory / f"{name}-policy.yaml"
        self.log = directory / f"{name}.log"
        self._flags = [str(flag) for flag in flags]
        self._env = env
        self._through = through
        self._stack = contextlib.ExitStack()
        if policy is not None:
            self.write_policy(policy)
            self._flags += ["--policy", str(self.policy_file)]

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self._stack)
            self.port = self._stack.enter_context(reserved_port())
            self.url = f"http://127.0.0.1:{self.port}"
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def start(self, *, wait=True):
        """After `process.kill()` or `process.terminate()`, this brings it back on the same port."""
        command = [sys.executable, "-m", "extender", "serve", "--listen", f"127.0.0.1:{self.port}", *self._flags]
        self.process = self._stack.enter_context(
            Process(self.name, [*self._through, *command], self.log, env=self._env)
        )
        if wait:
            self.process.wait_until(self.is_ready)

    def restart(self):
        self.process.kill()
        self.start()

    def is_ready(self):
        return fetch(f"{self.url}/readyz")[0] == 200

    def logs(self):
        return self.log.read_text()

    def write_policy(self, policy):
        """Replaces the file in one step."""
        fields = (yaml.safe_load(policy) or {}) if isinstance(policy, str) else policy
        draft = self.policy_file.with_suffix(".draft")
        draft.write_text(yaml.safe_dump({"apiVersion": "scheduler-extender/v1", "kind": "Policy", **fields}))
        draft.replace(self.policy_file)

    def reload(self, policy):
        """Writes a policy that differs from the current one, and waits until it is in force."""
        before = self.metric("extender_policy_reloads_total", result="success")
        self.write_policy(policy)
        wait_until(lambda: self.metric("extender_policy_reloads_total", result="success") > before, "the reload")

    def call(self, path, body=None):
        """The JSON of a 200 reply to a POST, or without a body to a GET."""
        status, text = fetch(self.url + path, body)
        assert status == 200, f"{path}: {status} {text}"
        return json.loads(text)

    def filter(self, pod, node_names):
        return self.call("/filter", {"Pod": pod, "Nodes": None, "NodeNames": list(node_names)})

    def fits(self, pod, node_names):
        """The names that pass the filter."""
        reply = self.filter(pod, node_names)
        assert not reply.get("Error"), reply
        return set(reply.get("NodeNames") or ())

    def samples(self):
        return scrape(f"{self.url}/metrics")

    def metric(self, name, **labels):
        """The sum of the series that have these labels; 0 if there are none."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())
