from pathlib import Path

import nbformat
from nbclient import NotebookClient

INTERRUPTED = """
import os, signal
from reverie.engine import resume

kept = train("softmax", "digits8", epochs=10**6, callback=lambda record: os.kill(os.getpid(), signal.SIGINT))
print(kept.summary.status, resume(kept, epochs=50).summary.status)
"""


def test_the_example_runs_in_a_kernel_and_an_interrupted_cell_gets_its_run(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[1] / "docs" / "example.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(INTERRUPTED))
    NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data for output in outputs if "data" in output]
    printed = "".join(output.text for output in outputs if "text" in output)
    assert "mlp, finished" in shown[0]["text/plain"]
    assert sum("image/png" in data for data in shown) == 2
    assert "100%" in printed
    assert "The run is kept" in printed
    assert "stopped finished" in printed
