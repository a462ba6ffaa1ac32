"""Inputs for the scaling benchmarks: `large_inputs.py poker|wide TRAINING_ROWS FOLDER`. Every split grows alike."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ic_tool.data.sources.poker import classify, deal


def poker(rows, folder):
    for seed, (split, count) in enumerate({"train": rows, "test": rows * 200 // 650}.items()):
        hands = deal(count, seed)
        np.savez(folder / f"{split}.npz", x=hands.reshape(count, 10).astype(np.float32), y=classify(hands))


@torch.no_grad()
def wide(rows, folder):
    """512 features a row, under a head that is over-confident and a little off."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 10))
    model[2].weight *= 10
    for split, count in {"train": rows, "test": rows // 10}.items():
        x = torch.randn(count, 64)
        y = torch.cat([torch.multinomial(model(part).softmax(1), 1)[:, 0] for part in x.split(8192)])
        np.savez(folder / f"{split}.npz", x=x.numpy(), y=y.numpy())
    model[2].weight.mul_(1.5).add_(0.1 * torch.randn(10, 512))
    torch.jit.script(model).save(str(folder / "model.pt"))


if __name__ == "__main__":
    (folder := Path(sys.argv[3])).mkdir()
    {"poker": poker, "wide": wide}[sys.argv[1]](int(sys.argv[2]), folder)
    (folder / "spec.yaml").write_text("train: train.npz\ntest: test.npz\n")
