from pathlib import Path

import pytest
from cases import ROOT, environment

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
jupyter_client = pytest.importorskip("jupyter_client")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kernel():
    """The notebooks share one, since importing TransformerLens takes longer than most of them do."""
    manager = jupyter_client.KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    manager.start_kernel(env=environment(), extra_arguments=["--HistoryManager.hist_file=:memory:"])
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_runs_top_to_bottom_without_warnings(kernel, file):
    notebook = nbformat.read(file, as_version=4)
    afresh = nbformat.v4.new_code_cell(f"import os\nos.chdir({str(Path.cwd())!r})\n%reset -f")
    notebook.cells.insert(0, afresh)
    client = nbclient.NotebookClient(notebook, km=kernel, timeout=600)
    client.execute()
    client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert outputs and "Warning" not in printed
    if file.stem.endswith("your-machine"):  # a shell command's failure raises nothing
        summary = printed.partition("Paste this into a bug report")[2]
        assert summary.count("matches the study") >= 2 and "FAILED" not in summary and "DIFFERS" not in summary
