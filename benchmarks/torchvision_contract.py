"""The contract test over every torchvision classifier, with random weights and no --arch.

    python -m benchmarks.torchvision_contract [NAME...]

The largest networks write 5 GB of temporary files.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import torch
import torchvision

from ictool_cli.main import run_command
from tests.command import Outcome
from tests.contract import BRIEF_REFIT, check_contract, pictures, saved_classifier

ROWS = 12
CLASSES = 3


def ictool(*arguments: object) -> Outcome:
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = run_command([str(argument) for argument in arguments])
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def smallest_size(name: str) -> int:
    if name.startswith(("maxvit", "vit")):
        return 224 if name.startswith("maxvit") else 2 * int(name.rpartition("_")[2])
    return {"alexnet": 63, "inception_v3": 75}.get(name, 33)


def check(name: str) -> str:
    """The mode that was folded in."""
    torch.manual_seed(0)
    inputs = pictures(ROWS, smallest_size(name))
    with tempfile.TemporaryDirectory() as folder:
        saved, head = saved_classifier(name, CLASSES, inputs, Path(folder, f"{name}.pth"))
        result, changed = check_contract(ictool, saved, inputs, BRIEF_REFIT, tolerance=1e-3)
        assert changed == {key for key in saved.tensors(saved.path) if key.startswith(f"{head}.")}, changed
    return str(result["mode"])


def main() -> None:
    names = sys.argv[1:] or torchvision.models.list_models(torchvision.models)
    failures = 0
    for name in names:
        start = time.perf_counter()
        try:
            verdict = f"passed, mode {check(name)}"
        except AssertionError as error:
            verdict, failures = f"FAILED: {error}", failures + 1
        print(f"{name:20} {time.perf_counter() - start:6.1f} s  {verdict}", flush=True)
    print(f"{len(names) - failures} of {len(names)} passed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
