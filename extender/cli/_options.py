"""Flags, value types and ways to print that several commands share."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from extender.kube.duration import parse_duration
from extender.kube.quantity import NANO, parse_quantity
from extender.text import printable

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
output_option = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)


def duration(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("it must be longer than zero")
    return seconds


def size(text: str) -> int:
    if (count := parse_quantity(text) // NANO) <= 0:
        raise ValueError("it must be at least one byte")
    return count


def address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^]]+)\]|([^:]*)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8888, [::1]:8888 or :8888")
    return found[1] or found[2], int(found[3])


def source_options(command: F) -> F:
    """Where the cluster comes from: the fields of SourceChoice."""
    for option in (
        click.option("--no-cluster", is_flag=True, help="Know only the Node objects in each call."),
        click.option("--example", is_flag=True, help="A small example cluster, with its policy unless one is given."),
        click.option("--snapshot", "snapshots", type=FILE, multiple=True, help="Objects from kubectl get. Repeatable."),
        click.option("--context", metavar="NAME", help="The kubeconfig context."),
        click.option("--kubeconfig", type=FILE, help="[default: in-cluster, else $KUBECONFIG or ~/.kube/config]"),
    ):
        command = option(command)
    return command


def say(line: str = "", **style: Any) -> None:
    """In colour only on a terminal."""
    click.secho(printable(line), color=False if os.environ.get("NO_COLOR") else None, **style)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))
