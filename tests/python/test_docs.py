"""The manual's commands and examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def mxref(*args, cwd=None):
    return subprocess.run(
        [os.environ["MXREF_BIN"], *args], cwd=cwd, capture_output=True, text=True, check=True
    ).stdout


def test_the_readmes_commands_run_and_print_its_table(tmp_path):
    commands = [shlex.split(line, comments=True) for line in blocks(PAGES[0], "sh")[0].splitlines()]
    assert [command[:2] for command in commands] == [
        ["./run", word] for word in ("sim", "golden", "diff", "check", "test")
    ]
    sim, _, diff, check = (mxref(*command[1:], cwd=tmp_path) for command in commands[:-1])
    assert blocks(PAGES[0], "text")[0] in sim
    assert diff.startswith("identical")
    assert " 0 failed" in check


def test_the_python_example_runs(capsys):
    exec(blocks(ROOT / "docs/python.md", "python")[0], {})  # noqa: S102
    assert "identical" in capsys.readouterr().out


def test_each_commands_help_has_an_example():
    commands = re.findall(r"^  ([a-z-]+) +[A-Z]", mxref("--help").partition("ommands:")[2], re.MULTILINE)
    assert len(commands) >= 12
    for command in commands:
        assert re.search(rf"Example:\s+mxref {command}", mxref(command, "--help"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
