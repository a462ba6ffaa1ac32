"""Real processes under torchrun, on the loopback address."""

import json
from pathlib import Path

import pytest
import torch

from tests.command import torchrun
from tests.networks import ARCH, Net, save_model, save_splits

CALIBRATE = ("calibrate", "model.pt", *ARCH, "--data", "spec.yaml", "--mode", "O", "--use-training-rows", "--json")


@pytest.fixture(autouse=True)
def _files():
    net = Net().eval()
    save_splits(net, train=5003, validation=401, test=305)
    save_model(net, "model.pt", "state dict")


@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_shards_give_the_figures_of_one_process(ictool, ranks):
    job = torchrun(ranks, *CALIBRATE)
    assert job.returncode == 0, job.stderr
    shared, alone = json.loads(job.stdout), ictool(*CALIBRATE, "-o", "alone.pt", "--no-cache").json
    assert shared["rows"] == alone["rows"] == 305
    for ours, theirs in zip(shared["results"], alone["results"], strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-4)
    torch.testing.assert_close(torch.load("model.calibrated.pt"), torch.load("alone.pt"), atol=1e-3, rtol=0)


def test_a_rank_with_no_rows_changes_nothing(ictool):
    command = ("evaluate", "model.pt", *ARCH, "--data", "spec.yaml", "--limit", "1", "--json")
    job = torchrun(2, *command)
    assert job.returncode == 0, job.stderr
    assert json.loads(job.stdout)["results"][0]["metrics"] == pytest.approx(ictool(*command).metrics, abs=1e-6)


def test_a_rank_that_dies_fails_the_job_and_leaves_no_output():
    # Only its share of the test rows, the last to be run, is a batch of 153.
    death = "        if os.environ['RANK'] == '1' and len(x) == 153:\n            os._exit(9)\n        return"
    Path("net.py").write_text("import os\n" + Path("net.py").read_text().replace("        return", death))
    job = torchrun(2, *CALIBRATE)
    assert job.returncode != 0
    assert "exitcode  : 9" in job.stderr
    assert not [*Path().glob("*calibrated*"), *Path().glob(".ictool*")]
