"""Words for people to read."""

from collections.abc import Collection
from itertools import islice


def printable(text: str) -> str:
    """Text from a cluster or a file may hold line breaks and terminal escapes."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Collection[str], limit: int = 3) -> str:
    """The first few, and how many more there are."""
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(islice(names, limit))} and {len(names) - limit:,} more"
