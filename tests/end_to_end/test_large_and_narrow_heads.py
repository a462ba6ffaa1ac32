"""Heads at the limits of memory and of their dtype."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from tests.command import save_linear, save_rows
from tests.reference import draw_labels


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_a_head_that_can_only_be_scaled_needs_no_matrix_of_classes_by_classes(ictool):
    net, x = nn.Sequential(nn.Linear(4, 21_843), nn.ReLU()).eval(), 12 * torch.randn(100, 4)
    torch.jit.script(net).save("m.pt")
    save_rows("rows.npz", x, draw_labels(net(x) / 2))
    with LargestTensor() as largest:
        report = ictool("calibrate", "m.pt", "--data", "rows.npz", "--mode", "T", "--json").json
    assert report["temperature"] == pytest.approx(2, rel=0.3)
    assert 21_843 <= largest.elements <= 21_843 * 100


def test_a_temperature_that_overflows_float16_names_the_dtype(ictool):
    save_linear("m.pt", 40_000 * torch.eye(2), dtype=torch.float16)
    save_rows("rows.npz", [[0.5 / 40_000, 0]] * 4, [0, 0, 0, 1])
    refusal = ictool("calibrate", "m.pt", "--data", "rows.npz", "--mode", "T", "--fit-split", "all").refusal
    assert "float16" in refusal
    assert list(Path().glob("m.calibrated*")) == []
