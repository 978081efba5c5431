"""A reader can try the manual's CEL rules on the example cluster."""

import json

import pytest
import yaml
from click.testing import CliRunner

from extender.cli import main
from tests.rules.test_documented import shown


@pytest.mark.parametrize("section", ["filters", "scores"])
def test_the_example_has_every_field_that_the_documented_rules_read(section, tmp_path):
    documented = [rule for block in shown() for rule in yaml.safe_load(block.values[0]).get(section, [])]
    expressions = {rule["expression"] for rule in documented if rule["type"] == "CEL"}
    assert any("nodeInfo" in expression for expression in expressions)
    for expression in expressions:
        rules = {section: [{"type": "CEL", "expression": expression}]}
        policy = tmp_path / "policy.json"
        policy.write_text(json.dumps({"apiVersion": "scheduler-extender/v1", "kind": "Policy", **rules}))
        result = CliRunner().invoke(main, ["explain", "shop/web", "--example", "--policy", str(policy)])
        assert result.exit_code == 0, result.output
        assert "cannot be evaluated" not in result.output
