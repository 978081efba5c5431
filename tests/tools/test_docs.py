"""The pages on explain, check, test and diff are true: their commands, on their files, print what they show."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from extender.cli import main

ROOT = Path(__file__).parents[2]
PAGE = "".join(
    (ROOT / f"docs/{name}.md").read_text() for name in ("explain", "check", "policy-tests", "replay")
).replace("\\\n", "")
FILES = re.findall(r"```yaml\n(# (\S+\.yaml)\n.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"^\$ extender ([^\n]*)\n(.*?)(?=^\$ |^```)", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(("line", "shown"), COMMANDS, ids=[line[:40] for line, _ in COMMANDS])
def test_a_command_prints_what_the_page_shows(run, write, tmp_path, line, shown):
    for name in ("config", "extender", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    for text, name in FILES:
        write(name, text)
    result = run(line)
    assert result.exit_code != 2, result.stderr
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), result.stdout, re.DOTALL), result.stdout


def test_a_misspelt_command_gets_a_suggestion(run):
    assert "'explain'" in run("explian").stderr


def test_ctrl_c_is_not_taken_for_the_answer_no(run, monkeypatch):
    monkeypatch.setattr("extender.policy.load.read_policy", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert run("check policy.yaml").exit_code == 130


def test_help_has_examples_and_loads_no_heavy_library():
    script = """
import sys
from extender.cli import main
for command in main.commands:
    main([command, "--help"], standalone_mode=False)
assert not {"aiohttp", "numpy", "pydantic", "rich", "yaml"} & sys.modules.keys()
"""
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.count("Examples:") == len(main.commands)
