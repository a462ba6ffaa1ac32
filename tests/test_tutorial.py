import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorials_commands_end_in_a_gate_that_passes_only_the_calibrated_model():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables, printed = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary"}, []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language != "sh" and not block.startswith("- run"):
            Path({"python": "net.py", "yaml": "ictool.yaml"}[language]).write_text(block)
            continue
        script = block if language == "sh" else yaml.safe_load(block)[0]["run"]
        finished = subprocess.run(["bash", "-e", "-c", script], env=variables, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        printed.append(finished.stdout)
    assert "blocked, with status 1" in printed[-2]
    assert "it meets every gate" in Path("summary").read_text()
