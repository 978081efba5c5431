"""Deletes objects behind the API server's back: at once, finalizers or not, and even while it is down."""

import base64
import json

from tests.harness.http import fetch


class Etcd:
    def __init__(self, url):
        self._url = url

    def revision(self):
        return int(self._call("range", key=_encode(b"/"))["header"]["revision"])

    def delete(self, key):
        assert self._call("deleterange", key=_encode(key.encode())).get("deleted") == "1", f"etcd has no {key}"

    def delete_created_after(self, revision):
        everything = {"key": _encode(b"/registry/"), "range_end": _encode(b"/registry0")}
        found = self._call("range", **everything, keys_only=True, min_create_revision=revision + 1).get("kvs", [])
        deletions = [{"request_delete_range": {"key": entry["key"]}} for entry in found]
        for start in range(0, len(deletions), 128):  # the most that a transaction may hold
            self._call("txn", success=deletions[start : start + 128])

    def _call(self, method, **body):
        status, reply = fetch(f"{self._url}/v3/kv/{method}", body)
        assert status == 200, reply
        return json.loads(reply)


def _encode(key):
    return base64.b64encode(key).decode()
