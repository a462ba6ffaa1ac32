import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

DOCS = Path(__file__).parents[1] / "docs"


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary"}
    finished = subprocess.run(["bash", "-e", "-c", script], env=variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorials_commands_end_in_a_gate_that_passes_only_the_calibrated_model():
    printed = []
    for language, block in blocks("tutorial.md"):
        if language != "sh" and not block.startswith("- run"):
            Path({"python": "net.py", "yaml": "ictool.yaml"}[language]).write_text(block)
            continue
        printed.append(shell(block if language == "sh" else yaml.safe_load(block)[0]["run"]).stdout)
    assert "blocked, with status 1" in printed[-2]
    assert "Passed every gate" in Path("summary").read_text()


def test_the_commands_of_the_deployment_page_run_with_no_doubt():
    (_, example), *scripts = blocks("deployment.md")
    Path("example.py").write_text(example)

    finished = shell("\n".join(["python example.py", *(script for _, script in scripts)]))

    assert not re.search("^Doubt", finished.stderr, re.MULTILINE), finished.stderr
    assert "decide at 0." in finished.stdout
    assert re.search(r'Estimated from 5,000 unlabelled rows.*"1" (8|9|10|11)\.', " ".join(finished.stdout.split()))
    assert "conformal offset" in Path("forecast.html").read_text("utf-8")


def worked(page):
    """What each of its commands printed."""
    printed = []
    for language, block in blocks(page):
        if language == "sh":
            printed.append(" ".join(shell(block).stdout.split()))
        else:
            Path({"python": "example.py", "yaml": "spec.yaml"}[language]).write_text(block)
            shell("python example.py" * (language == "python"))
    return printed


def test_the_fraud_page_finds_the_region_and_the_drift():
    calibrated, gated, predicted, watched = worked("fraud.md")
    assert re.search(r'But in region "east" it is too low.* at least 0.047619', calibrated)
    assert gated.endswith("blocked, with status 1")
    assert "Predicted 5,000 rows, and decided by cost=1:20" in predicted
    assert re.search("Moved most: amount .* Do not rely on that.*drift, with status 1", watched)


def test_the_medical_page_refers_some_visits_and_gives_sets():
    triage, sets = worked("medical.md")
    assert "Answer when the top probability is at least" in triage
    assert "Passed every gate" in sets
    assert ',""\n' in Path("triage.csv").read_text()
    assert "benign|atypical" in Path("sets.csv").read_text()
    assert "visit_id " in Path("review.html").read_text("utf-8")
