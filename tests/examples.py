"""Runs the examples of the manual, the docstrings and the notebooks: python -m pytest tests/examples.py

They compile their own array shapes, so the default test run does not collect them.
"""

import doctest
import importlib
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
CELL_TIMEOUT_SECONDS = 900


def parametrize_paths(paths, required_text=""):
    return pytest.mark.parametrize(
        "path",
        [path for path in sorted(paths) if required_text in path.read_text("utf-8")],
        ids=lambda path: str(path.relative_to(ROOT)),
    )


@parametrize_paths([ROOT / "README.md", *ROOT.glob("docs/*.md")], "```python")
def test_page_code_blocks_run_in_order(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL):
        exec(block, namespace)


@parametrize_paths(ROOT.glob("jmeta/**/*.py"), ">>> ")
def test_doctests_pass(path):
    results = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert results.attempted
    assert not results.failed


@parametrize_paths(ROOT.glob("notebooks/*.ipynb"))
def test_notebook_runs_and_stores_no_output(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    executed = nbclient.execute(notebook, cwd=tmp_path, timeout=CELL_TIMEOUT_SECONDS)
    assert any(cell.get("outputs") for cell in executed.cells)
