from pathlib import Path

import pytest
import torch

from tests.command import save_linear


def test_an_unknown_category_is_refused_or_else_all_zeros_and_never_taken_for_a_gap(ictool):
    save_linear("model.pt", torch.tensor([[10.0, 20.0]]))
    Path("rows.csv").write_text("region,y\nsouth,20.5\nisland,0.5\n,0.5\n")
    spec = "test: rows.csv\ntable:\n  categories: {region: [north, south]}\n  missing: {region: north}\n"
    command = ("evaluate", "model.pt", "--data", "spec.yaml", "--task", "regression", "--json")
    Path("spec.yaml").write_text(spec)
    assert "unknown: zeros" in ictool(*command).refusal
    Path("spec.yaml").write_text(spec + "  unknown: zeros\n")
    for _ in ("cold", "cached"):
        assert ictool(*command).metrics["e_avg"] == pytest.approx((0.5 + 0.5 - 9.5) / 3)
