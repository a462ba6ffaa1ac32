import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import torch
import yaml

from ic_tool.core.choices import Task
from tests.command import save_linear, save_rows
from tests.simulated import calibrated

SAMPLES = Path(__file__).parents[2] / "sample_configs" / "ci"


def run_step(script, candidate, production):
    """In a shell, as the runner would, on models that are this many times too sure."""
    rows = calibrated(Task.MULTICLASS, 4000)
    for folder in ("models", "data"):
        Path(folder).mkdir()
    save_rows("data/held-out.npz", rows.outputs, rows.targets)
    save_linear("models/candidate.pt", candidate * torch.eye(5))
    save_linear("models/production.pt", production * torch.eye(5))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": str(Path("step_summary_1").absolute())}
    return subprocess.run(["bash", "-e", "-c", script], env=variables, capture_output=True, text=True)


def test_the_github_step_passes_a_better_model_and_fills_the_summary():
    *_, step, upload = yaml.safe_load((SAMPLES / "github-actions.yml").read_text())["jobs"]["calibration"]["steps"]
    finished = run_step(step["run"], candidate=1, production=2)
    assert finished.returncode == 0, finished.stderr
    assert "3 passed" in Path("step_summary_1").read_text()
    assert {path.suffix for path in Path(upload["with"]["path"]).iterdir()} == {".html", ".json"}


def test_the_gitlab_job_stops_a_worse_model_and_leaves_its_reports():
    job = yaml.safe_load((SAMPLES / "gitlab-ci.yml").read_text())["calibration"]
    finished = run_step("\n".join(job["script"]), candidate=2, production=1)
    assert finished.returncode == 1, finished.stderr
    assert ElementTree.parse(job["artifacts"]["reports"]["junit"]).getroot().get("failures") == "2"
    assert all(Path(path).is_file() for path in job["artifacts"]["paths"])
