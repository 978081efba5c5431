"""What all objects share. Every parser in this package raises one of UNREADABLE for an object that it cannot read."""

from functools import lru_cache

import msgspec

from extender.kube.labels import Labels

UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
NULL = msgspec.Raw(b"null")

_decode_labels = msgspec.json.Decoder(dict[str, str] | None).decode


class _Name(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class Identity(msgspec.Struct, gc=False):
    metadata: _Name = msgspec.field(default_factory=_Name)
    kind: str = ""


identify = msgspec.json.Decoder(Identity).decode


@lru_cache(maxsize=4096)
def shared_labels(raw: bytes) -> Labels:
    """One map for all the pods of a workload."""
    return _decode_labels(raw) or {}


def describe(error: Exception) -> str:
    """The cause of one of UNREADABLE, for a message."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:500]
