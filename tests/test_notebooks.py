"""The notebooks run, and say only what is so. The checks on each one's results are in `notebook_claims`."""

import ast
import re
from pathlib import Path

import pytest
from cases import ROOT, environment
from notebook_claims import module_of

nbformat = pytest.importorskip("nbformat")
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
INDEX = ROOT / "notebooks" / "README.md"
each_notebook = pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)


def text_of(file):
    cells = nbformat.read(file, as_version=4).cells
    return " ".join(" ".join(cell.source for cell in cells if cell.cell_type == "markdown").split())


def checked_passages(file):
    source = (ROOT / "tests" / "notebook_claims" / f"{module_of(file.stem)}.py").read_text()
    return [node.msg.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assert)]


def links_in(text):
    return re.findall(r"\]\(([^)#]+)", text)


def test_the_index_lists_the_notebooks_in_the_order_of_their_numbers():
    assert [int(file.name[:2]) for file in NOTEBOOKS] == list(range(1, len(NOTEBOOKS) + 1))
    listed = [link for link in links_in(INDEX.read_text()) if link.endswith(".ipynb")]
    assert list(dict.fromkeys(listed)) == [file.name for file in NOTEBOOKS]


def test_every_link_leads_to_a_file():
    links = links_in(" ".join([INDEX.read_text(), *map(text_of, NOTEBOOKS)]))
    assert [link for link in links if not (INDEX.parent / link).exists()] == []


@each_notebook
def test_every_check_quotes_the_text_and_every_figure_in_the_text_is_checked(file):
    text, passages = text_of(file), checked_passages(file)
    assert passages and [passage for passage in passages if passage not in text] == []
    for passage in sorted(passages, key=len, reverse=True):
        text = text.replace(passage, "")
    assert re.findall(r"\d+\.\d+|\d+%(?! interval)", text) == []


@pytest.fixture(scope="module")
def kernel():
    """The notebooks share one, since importing TransformerLens takes longer than some of them do."""
    jupyter_client = pytest.importorskip("jupyter_client")
    manager = jupyter_client.KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    manager.start_kernel(env=environment(), extra_arguments=["--HistoryManager.hist_file=:memory:"])
    yield manager
    manager.shutdown_kernel(now=True)


def run(cells, kernel):
    """Runs the cells, and fills in their outputs."""
    nbclient = pytest.importorskip("nbclient")
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(), km=kernel, timeout=600)
    client.nb.cells = cells
    try:
        client.execute()
    finally:
        client.kc.stop_channels()


def printed_by(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_without_warnings_and_gives_the_results_that_it_claims(kernel, file):
    cells = [cell for cell in nbformat.read(file, as_version=4).cells if cell.cell_type == "code"]
    afresh = nbformat.v4.new_code_cell(f"import os\nos.chdir({str(Path.cwd())!r})\n%reset -f")
    run([afresh, *cells], kernel)
    assert "Warning" not in "".join(map(printed_by, cells))
    for cell in cells:
        if "di.plot." in cell.source:
            assert cell.outputs[-1]["data"]["application/vnd.plotly.v1+json"]["data"], f"{cell.id} shows no figure"

    printed = {cell.id: printed_by(cell) for cell in cells}
    results = {cell.id: each.execution_count for cell in cells for each in cell.outputs if "execution_count" in each}
    checks = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
import notebook_claims
shown = {printed!r} | {{cell: Out[number] for cell, number in {results!r}.items()}}
notebook_claims.check({file.stem!r}, globals(), shown)
"""
    run([nbformat.v4.new_code_cell(checks)], kernel)
