import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks/accelerator.py"


def test_the_tiny_size_checks_and_times_everything_without_the_heavy_libraries():
    command = [sys.executable, SCRIPT, "--size", "tiny", "--python", os.environ.get("TORCH_PYTHON", sys.executable)]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert run.returncode == 0, run.stderr[-3000:]
    results = {name: value for line in run.stdout.splitlines() for name, value in json.loads(line).items()}
    assert results["attention_check"]["relative_gap"] < 0.03 and results["engine_check"]["logit_gap"] < 0.1
    assert all(results[name]["seconds"] > 0 for name in ("ceiling", "generate", "prefill", "selective", "sft", "grpo"))
    assert "sft_share_of_ceiling" in results and results.keys() & {"transformers_skipped", "grpo_times_transformers"}
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "flax" in imported and not imported & {"grain", "tensorflow_datasets", "bm25s", "fastapi", "openai"}
