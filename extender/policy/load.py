"""From a file's bytes to a Policy, or to every mistake in it."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

from extender.errors import read_file
from extender.policy.problems import Location, describe, problem_at
from extender.policy.schema import Policy
from extender.rules import match
from extender.rules.base import Rule
from extender.rules.builtin import BUILT_IN
from extender.rules.model import Scope, suggestion
from extender.yamlfile import FileError, Map, Problem, Reader

DEFAULT_POLICY = Path(__file__).with_name("default.yaml")
MAX_BYTES = 1 << 20  # What a ConfigMap holds.
_RULE_LISTS: list[Location] = [("filters",), ("scores",), ("preemption", "protect"), ("preemption", "costs")]
# Sections that may stand with nothing under them, as when their last entry is commented out.
_SECTIONS: list[Location] = [*_RULE_LISTS, ("prometheus", "queries"), ("prometheus",), ("preemption",), ("builtIn",)]


def load_policy(path: Path | None, *, has_cluster: bool = True) -> Policy:
    """Without a path, the default policy."""
    path = path or DEFAULT_POLICY
    return parse_policy(read_file(path), str(path), has_cluster=has_cluster)


def parse_policy(data: bytes, file: str = "policy", *, has_cluster: bool = True) -> Policy:
    """Raises FileError."""
    document, problems = read_document(data, file)
    return build_policy(document, file, has_cluster=has_cluster, problems=problems)


def read_document(data: bytes, file: str) -> tuple[Map, list[Problem]]:
    """The policy's YAML, with its lines, and any repeated keys."""
    if len(data) > MAX_BYTES:
        raise FileError(Problem(file, 1, "a policy may have at most 1 MiB"))
    reader = Reader(data, file)
    documents = list(reader.documents())
    if len(documents) > 1:
        raise FileError(Problem(file, getattr(documents[1], "line", 1), "a second document: a file holds one policy"))
    if not documents or not isinstance(documents[0], Map):
        cause = "not a policy" if documents else "the file is empty"
        raise FileError(Problem(file, 1, f"{cause}: it starts with apiVersion: scheduler-extender/v1 and kind: Policy"))
    return documents[0], reader.duplicates


def build_policy(
    document: Map, file: str, *, has_cluster: bool = True, problems: list[Problem] | None = None
) -> Policy:
    for *parents, key in _SECTIONS:
        if isinstance(section := _at(document, tuple(parents)), dict) and section.get(key, "") is None:
            del section[key]
    queries = _at(document, ("prometheus", "queries"))
    scope = Scope(
        query_names=list(queries) if isinstance(queries, dict) else [],
        digest=hashlib.sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12],
    )
    found = list(_repeated_names(document))
    try:
        policy = Policy.model_validate(document, context=scope)
    except ValidationError as invalid:
        found += map(describe, invalid.errors())
    else:
        if not has_cluster:
            found += _needing_cluster(policy)

    problems = [*(problems or ()), *(problem_at(document, file, location, cause) for location, cause in found)]
    for parent, key, known in scope.unknown_keys:
        line = getattr(parent, "lines", {}).get(key, 1)
        problems.append(Problem(file, line, f"unknown key {key!r}{suggestion(key, known)}"))
    if problems:
        raise FileError(*sorted(set(problems)))
    return policy


def _at(value: Any, location: Location) -> Any:
    for key in location:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _repeated_names(document: Map) -> Iterator[tuple[Location, str]]:
    """From the raw document, so that these are reported along with other mistakes."""
    for location in _RULE_LISTS:
        rules = _at(document, location)
        taken = {rule.__name__ for rule in BUILT_IN} if location == ("filters",) else set()
        for index, rule in enumerate(rules if isinstance(rules, list) else ()):
            if isinstance(rule, dict):
                name = rule.get("name") or rule.get("type") or ("Protection" if "protect" in location else None)
                if isinstance(name, str) and name in taken:
                    yield (*location, index, "name"), f"another rule is already named {name!r}: give each its own name"
                taken.add(str(name))


def _needing_cluster(policy: Policy) -> Iterator[tuple[Location, str]]:
    cause = "needs pods or namespaces, which --no-cluster does not have"
    lists: list[Sequence[Rule]] = [policy.filters, policy.scores, policy.preemption.protect, policy.preemption.costs]
    for location, rules in zip(_RULE_LISTS, lists, strict=True):
        for index, rule in enumerate(rules):
            if rule.needs_cluster():
                yield (*location, index), f"the rule {rule.name} {cause}"
    if match.reads_namespace(policy.exempt):
        yield ("exempt",), f"namespaceSelector {cause}"
    if policy.preemption.disruption_budgets == "Strict":
        yield ("preemption", "disruptionBudgets"), f"Strict {cause}"
    if policy.preemption.reselect_victims:
        yield ("preemption", "reselectVictims"), cause
