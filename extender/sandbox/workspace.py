"""The directory that holds a sandbox's kubeconfig, logs and editable policy."""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from extender.errors import ExtenderError

_CLAIM = ".sandbox"


@contextlib.contextmanager
def workspace(directory: Path | None, starter_policy: str | None) -> Iterator[Path]:
    """Claims the directory, and writes `policy.yaml` unless one is there.

    Without a directory it makes a temporary one, which goes afterwards unless its policy was edited.
    """
    path = directory.absolute() if directory else Path(tempfile.mkdtemp(prefix="extender-sandbox-"))
    policy = path / "policy.yaml"
    with contextlib.ExitStack() as stack:
        try:
            _refuse_to_overwrite(path)
            path.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((path / _CLAIM).open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            if starter_policy is not None and not policy.exists():
                policy.write_bytes(starter_policy.encode())
        except BlockingIOError:
            raise ExtenderError(f"another sandbox is running in {path}") from None
        except OSError as error:
            raise ExtenderError(f"cannot use {path} for the sandbox: {error.strerror}") from None
        try:
            yield path
        finally:
            edited = policy.exists() and policy.read_bytes() != (starter_policy or "").encode()
            if not directory and not edited:
                shutil.rmtree(path, ignore_errors=True)


def _refuse_to_overwrite(path: Path) -> None:
    if (path / _CLAIM).exists():
        return
    for name in "kubeconfig", "pki":
        if (path / name).exists():
            raise ExtenderError(
                f"the sandbox would overwrite {path / name}, which is not its own: choose another --dir"
            )
