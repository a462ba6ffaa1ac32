"""What Windows and older stacks would refuse, checked where the tests run."""

import os
import pathlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from ic_tool.core.drafts import Draft
from tests.command import save_identity, save_rows
from tests.networks import ARCH, Net, save_model, save_splits
from tests.reference import draw_labels


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
@pytest.mark.parametrize("kind", ["state dict", "scripted"])
def test_no_draft_is_open_or_mapped_when_it_is_renamed(ictool, monkeypatch, kind):
    save_splits(net := Net().eval(), train=50, validation=50, test=50)
    held, move = [], Draft.move_into_place

    def checked(draft):
        files = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        held.append(str(draft.path.absolute()) in " ".join([Path("/proc/self/maps").read_text(), *files]))
        move(draft)

    monkeypatch.setattr(Draft, "move_into_place", checked)
    assert ictool("calibrate", save_model(net, "model.pt", kind), *ARCH, "--data", "spec.yaml").status == 0
    assert held == [False, False]


def test_a_console_and_a_locale_without_unicode_lose_nothing():
    save_identity("猫.pt", 3)
    save_rows("rows.npz", x := torch.randn(50, 3), draw_labels(x))
    command = [sys.executable, "-X", "warn_default_encoding", "-m", "ictool_cli", "reliability", "猫.pt", "-v"]
    command += ["--data", "rows.npz", "--report", "report.html", "--report", "report.md"]

    finished = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)

    assert finished.returncode == 0, finished.stderr
    assert b"\\u732b.pt" in finished.stdout
    assert not [line for line in finished.stderr.splitlines() if b"EncodingWarning" in line and b"ic_tool" in line]
    assert "猫.pt" in Path("report.md").read_text("utf-8")


def test_a_module_that_was_pickled_with_the_other_systems_paths_loads(ictool):
    class Foreign:
        def __reduce__(self):
            return pathlib.PosixPath if os.name == "nt" else pathlib.WindowsPath, ("runs", "one")

    network = nn.Sequential(nn.Linear(3, 3))
    network.folder = Foreign()
    torch.save(network, "model.pt")
    assert ictool("inspect", "model.pt", "--json").json["head"]["outputs"] == 3


def test_an_old_torch_refuses_a_pt2_by_name(ictool, monkeypatch):
    torch.export.save(torch.export.export(nn.Linear(3, 3), (torch.ones(2, 3),)), "model.pt2")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0"))
    assert "a .pt2 needs torch 2.9 or later, and this is 2.6.0" in ictool("inspect", "model.pt2").refusal
