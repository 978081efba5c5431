"""Writing calls to a file, on a thread of its own and without what may be secret."""

import contextlib
import logging
import os
import queue
import re
import stat
import threading
import time
from pathlib import Path
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from extender.errors import ExtenderError
from extender.kube.meta import UNREADABLE

log = logging.getLogger(__name__)

_BACKLOG = 256 << 20
_SECRET_LISTS = ("command", "args")
_NAMED_VALUES = ("env", "httpHeaders")
# Annotations in which kubectl and other tools keep a copy of the whole manifest.
_MANIFEST_COPY = re.compile(r"last-applied|kapp\.k14s\.io/original|cattle\.io/applied")
_SIGNS = (b'"command"', b'"args"', b'"env"', b'"httpHeaders"', b"applied", b"/original", b"\\u")


class Recorder:
    def __init__(self, path: Path, max_size: int) -> None:
        self._path, self._max_size = path, max_size
        try:
            self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            info = os.fstat(self._file)
            self._size = info.st_size
            if stat.S_ISREG(info.st_mode):
                os.fchmod(self._file, 0o600)
            if self._size and os.pread(self._file, 1, self._size - 1) != b"\n":
                self._size += os.write(self._file, b"\n")
        except OSError as error:
            raise ExtenderError(f"cannot record to {path}: {error.strerror}") from None
        self._calls: queue.SimpleQueue[tuple[str, bytes, bytes, float, float] | None] = queue.SimpleQueue()
        self._queued = self._done = 0  # Bytes; each is written by one thread only.
        self._stopped = False
        self.dropped = 0
        self._thread = threading.Thread(target=self._write_all, name="recorder", daemon=True)
        self._thread.start()

    def add(self, verb: str, body: bytes, reply: bytes, seconds: float) -> None:
        if self._stopped or self._queued - self._done > _BACKLOG:
            self.dropped += 1
        else:
            self._queued += len(body) + len(reply)
            self._calls.put((verb, body, reply, time.time() - seconds, seconds))

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(5)

    def _write_all(self) -> None:
        while call := self._calls.get():
            verb, body, reply, started, seconds = call
            try:
                line = {"verb": verb, "time": round(started, 6), "durationMs": round(seconds * 1000, 3)}
                encoded = msgspec.json.encode(line | {"body": _redacted(body), "response": _redacted(reply)})
            except (*UNREADABLE, TypeError):
                self.dropped += 1  # Too deep to check for secrets.
            else:
                self._write(encoded.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n")
            self._done += len(body) + len(reply)
        os.close(self._file)

    def _write(self, line: bytes) -> None:
        if self._stopped:
            self.dropped += 1
        elif self._size + len(line) > self._max_size:
            self._stop("it has reached --record-max-size")
        else:
            try:
                rest = memoryview(line)
                while rest:
                    rest = rest[os.write(self._file, rest) :]
                self._size += len(line)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._file, self._size)
                self._stop(error.strerror or str(error))

    def _stop(self, cause: str) -> None:
        self._stopped = True
        self.dropped += 1
        log.warning("recording stopped", extra={"file": str(self._path), "cause": cause})


def _redacted(raw: bytes, depth: int = 0) -> Any:
    """Decodes no more than it must: this thread shares the interpreter with the calls."""
    if not any(sign in raw for sign in _SIGNS):
        return Raw(raw)
    if depth < 2 and raw.lstrip().startswith(b"{") and len(raw) > 1 << 16:
        parts = msgspec.json.decode(raw, type=dict[str, Raw])
        if "spec" not in parts:  # An envelope, not yet an object.
            return {key: _redacted(bytes(part), depth + 1) for key, part in parts.items()}
    if depth == 2 and raw.lstrip().startswith(b"["):
        return [_redacted(bytes(part), depth + 1) for part in msgspec.json.decode(raw, type=list[Raw])]
    return Raw(orjson.dumps(_scrub(orjson.loads(raw))))


def _scrub(value: Any) -> Any:
    if isinstance(value, list):
        return [_scrub(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if key in _NAMED_VALUES and isinstance(item, list):
            kept[key] = [{"name": each.get("name")} for each in item if isinstance(each, dict)]
        elif not (key in _SECRET_LISTS and isinstance(item, list)) and not _MANIFEST_COPY.search(key):
            kept[key] = _scrub(item)
    return kept
