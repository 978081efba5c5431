"""Every recipe, and every policy that the docs show, loads."""

import re
import textwrap
from pathlib import Path
from typing import get_args

import pytest

from extender.policy.load import load_policy
from extender.policy.schema import Policy
from extender.rules import types_in
from extender.rules.builtin import BUILT_IN
from extender.rules.match import PodMatch
from extender.rules.prometheus import Prometheus, Query
from tests.engines import policy

ROOT = Path(__file__).parents[2]
REFERENCE = "".join(
    (ROOT / "docs" / f"{name}.md").read_text()
    for name in ("policy", "filters", "scores", "prometheus", "scheduler-filters")
)
RECIPES = sorted((ROOT / "config" / "examples").glob("*.yaml"))
SECTIONS = {field.alias for field in Policy.model_fields.values()} - {"apiVersion", "kind"}


def shown():
    """YAML blocks that have a policy's sections, or that say they are one. typo.yaml is there to show errors."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text()
        for block in re.finditer(r"^ *```ya?ml\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
            source = textwrap.dedent(block[1])
            keys = set(re.findall(r"^(\w+):", source, re.MULTILINE))
            is_policy = re.search(r"^kind: Policy$", source, re.MULTILINE) or (keys & SECTIONS and "kind" not in keys)
            if is_policy and not source.startswith("# typo.yaml"):
                yield pytest.param(source, id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_loads_and_is_listed(recipe):
    assert load_policy(recipe).filters or load_policy(recipe).gangs
    assert f"(../config/examples/{recipe.name})" in (ROOT / "docs" / "recipes.md").read_text()


@pytest.mark.parametrize("source", list(shown()))
def test_a_policy_in_the_docs_loads(source):
    assert policy(source).model_fields_set > {"api_version", "kind"}


def test_the_reference_names_every_type_and_key():
    rules = [*types_in("filters"), *types_in("scores")]
    keys = {
        field.alias for model in (Policy, PodMatch, Prometheus, Query, *rules) for field in model.model_fields.values()
    }
    types = {get_args(rule.model_fields["type"].annotation)[0] for rule in rules} | {rule.__name__ for rule in BUILT_IN}
    assert {word for word in keys | types if not re.search(rf"[`. ]{word}[`.:,\n]", REFERENCE)} == set()
