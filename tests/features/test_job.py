"""Real processes under torchrun, on the loopback address."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.command import free_port, torchrun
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


@pytest.mark.parametrize(
    "step", ["networks.load_model", "write_outputs.write_together", "drafts.Draft.move_into_place"]
)
def test_an_error_on_the_first_rank_frees_the_others_with_no_launcher_to_stop_them(step):
    """As on another machine, and in a program that goes on after the error."""
    program = f"""
import os, sys, time
from ic_tool.commands import networks, write_outputs
from ic_tool.core import drafts
from ictool_cli.main import run_command
if os.environ["RANK"] == "0":
    {step} = None
status = run_command({[*CALIBRATE, "--device", "cpu"]})
time.sleep(600) if os.environ["RANK"] == "0" else sys.exit(status)
"""
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "TORCHELASTIC_RUN_ID": "1"}
    variables = os.environ | job | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-c", program]

    with subprocess.Popen(command, env=variables | {"RANK": "0"}) as first:
        try:
            second = subprocess.run(command, env=variables | {"RANK": "1"}, capture_output=True, text=True, timeout=300)
        finally:
            first.kill()

    assert second.returncode == 3
    assert "Another rank of this job has stopped" in " ".join(second.stderr.split())
