"""Running the command as a user would, and the smallest files to run it on."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The object that `--json` printed, from a run that succeeded."""
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def metrics(self):
        """Those of the last result: the final model, or the ensemble."""
        return self.json["results"][-1]["metrics"]

    @property
    def stopped(self):
        """The object that `--json` printed, from a run that a doubt or a gate stopped."""
        assert self.status == 1, self.stdout + self.stderr
        return json.loads(self.stdout)

    @property
    def refusal(self):
        """The error of a run that refused its input, on one line."""
        assert self.status == 2, self.stdout + self.stderr
        assert "Traceback" not in self.stderr
        return " ".join(self.stderr.split())


def run(capsys, *arguments):
    from ictool_cli.main import run_command

    capsys.readouterr()
    status = run_command([str(argument) for argument in arguments])
    return Outcome(status, *capsys.readouterr())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments, device="cpu"):
    launcher = [
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, "-m", *launcher, "-m", "ictool_cli", *arguments, "--device", device]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, check=False)


def save_linear(path, weight, bias=None, dtype=torch.float32):
    """A TorchScript model that is one Linear layer."""
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.weight.data = weight.detach().clone()
    layer.bias.data = torch.zeros(len(weight)) if bias is None else bias.detach().clone()
    torch.jit.script(nn.Sequential(layer).to(dtype).eval()).save(str(path))
    return Path(path)


def save_identity(path, outputs, dtype=torch.float32):
    """A model whose logits are its inputs."""
    return save_linear(path, torch.eye(outputs), dtype=dtype)


def save_rows(path, x, y):
    np.savez(path, x=np.asarray(x, dtype=np.float32), y=np.asarray(y))
    return Path(path)
