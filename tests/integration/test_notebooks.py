from pathlib import Path

import nbclient
import nbformat

COLAB = Path(__file__).parents[2] / "colab"


def outputs(name, folder, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    notebook = nbformat.read(COLAB / name, as_version=4)
    nbclient.execute(notebook, cwd=str(folder))
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_rerank_notebook_ranks_uploaded_files(tmp_path, monkeypatch):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/a.txt").write_text("Tides follow the moon.")
    (tmp_path / "documents/b.txt").write_text("A with statement closes the file, even after an error.")
    printed = "".join(output.get("text", "") for output in outputs("rerank.ipynb", tmp_path, monkeypatch))
    assert printed.index("documents/b.txt") < printed.index("documents/a.txt")


def test_the_training_notebook_trains_and_plots(tmp_path, monkeypatch):
    assert any("image/png" in output.get("data", {}) for output in outputs("train.ipynb", tmp_path, monkeypatch))
    assert (tmp_path / "runs/tiny/grpo/checkpoints/4").is_dir()
