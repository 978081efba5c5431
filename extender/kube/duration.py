"""Durations as Go writes them: 90s, 10m, 1h30m."""

import re

_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(h|ms|m|s)"
DURATION_PATTERN = f"^(?:{_PART})+$"


def parse_duration(text: str) -> float:
    """Return seconds."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration: write a number and a unit (h, m, s, ms), such as 90s or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
