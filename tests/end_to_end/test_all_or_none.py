"""A command's outputs appear together or not at all."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ic_tool.core import files
from tests.command import save_identity, save_rows
from tests.reference import draw_labels

MODEL = ("calibrate", "a.pt", "--data", "rows.npz", "-o", "out/new.pt", "--report", "out/report.json")
ENSEMBLE = ("calibrate", "a.pt", "b.pt", "--ensemble", "--data", "rows.npz", "-o", "out")
AGAIN = ("--seed", "1", "--force")


@pytest.fixture(autouse=True)
def _job():
    Path("out").mkdir()
    for path in ("a.pt", "b.pt"):
        save_identity(path, 3)
    x = 3 * torch.randn(400, 3)
    save_rows("rows.npz", x, draw_labels(x / 2))


def outputs():
    return {path.name: path.is_file() and path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("command", [MODEL, ENSEMBLE])
@pytest.mark.parametrize("renames", range(3))
@pytest.mark.parametrize("has_older", [True, False])
def test_ctrl_c_between_renames_leaves_what_was_there(ictool, monkeypatch, command, renames, has_older):
    assert not has_older or ictool(*command).status == 0
    before, replace, allowed = outputs(), Path.replace, iter(range(renames))

    def interrupted(self, target):
        if Path(target).parent.name == "out" and next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    assert ictool(*command, *AGAIN).status == 130
    assert outputs() == before


def test_the_next_run_undoes_the_renames_of_one_that_was_killed(ictool):
    ictool(*MODEL)
    before = outputs()
    killed = """
import os, pathlib, sys
from ictool_cli.main import run_command
replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, to: os._exit(9) if str(to) == "out/new.pt" else replace(self, to)
run_command(sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", killed, *MODEL, *AGAIN], check=False).returncode == 9
    assert outputs() != before
    assert ictool("evaluate", "a.pt", "--data", "rows.npz", "--report", "out/other.md").status == 0
    Path("out/other.md").unlink()
    assert outputs() == before


def test_the_second_of_two_runs_that_write_one_file_is_refused(ictool, monkeypatch):
    clear = files.clear_abandoned_drafts

    def after_another_run(folder):
        Path("out/new.pt").write_text("the other run's")
        clear(folder)

    monkeypatch.setattr(files, "clear_abandoned_drafts", after_another_run)
    assert "was written by another run" in ictool(*MODEL).refusal
    assert outputs() == {"new.pt": b"the other run's"}


@pytest.mark.parametrize("files_written", range(3))
def test_a_full_disk_replaces_nothing(ictool, monkeypatch, files_written):
    ictool(*MODEL)
    before, allowed = outputs(), iter(range(files_written))

    def full(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "nothing was written or replaced" in ictool(*MODEL, *AGAIN, "--no-cache").refusal
    assert outputs() == before
