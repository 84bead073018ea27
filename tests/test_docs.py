"""The examples in the docs run, and their links and tables are current."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import filbert
from scripts.write_docs import updated

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", text)
    commands = [["-m", *shlex.split(line)] for kind, code in blocks if kind == "console" for line in code.splitlines()]
    if script := "\n".join(code for kind, code in blocks if kind == "python"):
        (tmp_path / "example.py").write_text(script, encoding="utf-8")
        commands.append([tmp_path / "example.py"])
    for command in commands:
        result = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert all(filbert.Model(code).parameters for kind, code in blocks if kind == "model")
    assert [link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_that_come_from_the_code_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert updated(text) == text, "run scripts/write_docs.py"
