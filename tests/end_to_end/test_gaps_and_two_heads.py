"""Labels that are missing, and a model with a head for each of two tasks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.command import save_identity, save_rows
from tests.reference import ARCH, define_net, draw_labels, noted

JOB = "model.pt", "--json", "--data"


def with_gaps(rows=1200):
    x = 3 * torch.randn(rows, 3)
    return x, torch.bernoulli((x / 2).sigmoid()).where(torch.rand(rows, 3) < torch.tensor([0.2, 0.7, 1]), torch.nan)


def test_missing_labels_count_for_nothing_however_they_are_marked(ictool):
    save_identity("model.pt", 3)
    x, y = with_gaps()
    lines = [",".join(f"{each:.9g}".replace("nan", "") for each in row) for row in torch.cat([x, y], 1).tolist()]
    Path("rows.csv").write_text("\n".join(["a,b,c,p,q,r", *lines]))
    Path("spec.yaml").write_text("test: rows.csv\ntable: {target: [p, q, r]}")
    known, alone = ~y.isnan(), []
    for at in range(3):
        own = save_rows("one.npz", x[known[:, at], at], y[known[:, at], at])
        alone.append(ictool("evaluate", "--scores", "logits", "--json", "--data", own).metrics)

    for mark, flags in ((torch.nan, ()), (-100, ()), (-1, ("--ignore", -1)), (None, ())):
        data = "spec.yaml" if mark is None else save_rows("rows.npz", x, y.nan_to_num(mark))
        outcome = ictool("evaluate", *JOB, data, *flags, "--by", "class", "--report", "report.html")
        assert outcome.metrics["nll"] == pytest.approx(F.binary_cross_entropy_with_logits(x[known], y[known]).item())
        assert outcome.metrics["accuracy"] == pytest.approx(((x > 0) == y)[known].double().mean().item())
        for name in ("ece", "classwise_ece", "equal_mass_ece", "smooth_ece", "mce"):
            assert outcome.metrics[name] == pytest.approx(np.mean([each[name] for each in alone]), abs=1e-6)
        assert sorted(each["rows"] for each in outcome.json["slices"]) == known.sum(0).tolist()
        assert f"{int((~known).sum()):,} of 3,600 labels are missing" in noted(outcome)
    assert "--ignore -1" in ictool("evaluate", *JOB, "rows.npz").refusal


@pytest.mark.parametrize("mode", ["auto", "O", "T"])
def test_a_fit_learns_nothing_from_missing_labels(ictool, mode):
    save_identity("model.pt", 3)

    assert ictool("calibrate", *JOB, save_rows("rows.npz", *with_gaps(8000)), "--mode", mode).json["warnings"] == []

    assert torch.jit.load("model.calibrated.pt")(torch.eye(3)).detach() == pytest.approx(torch.eye(3) / 2, abs=0.15)


def test_rows_whose_one_label_is_ignored_are_left_out(ictool):
    save_identity("model.pt", 3)
    y = draw_labels(x := 3 * torch.randn(100, 3))
    save_rows("rows.npz", x, torch.cat([torch.tensor([-100, 255]), y[2:]]))

    outcome = ictool("evaluate", *JOB, "rows.npz", "--ignore", 255)

    assert outcome.metrics["nll"] == pytest.approx(F.cross_entropy(x[2:], y[2:]).item())
    assert "left out 2 rows with an ignored label" in noted(outcome)


def test_two_heads_are_calibrated_one_after_the_other_and_both_are_recorded(ictool):
    net = define_net("""
        def __init__(self):
            super().__init__()
            self.kinds, self.flag = nn.Linear(4, 3), nn.Linear(4, 1)

        def forward(self, x):
            return {"kind": self.kinds(8 * x), "urgent": self.flag(8 * x)}
    """)
    outputs = net(x := torch.randn(1000, 4))
    save_rows("kind.npz", x, draw_labels(outputs["kind"] / 3))
    save_rows("urgent.npz", x, torch.bernoulli((outputs["urgent"] / 3).sigmoid()))
    torch.jit.trace(net, x, strict=False).save("traced.pt")

    def run(command, model, head, *flags):
        return ictool(command, model, *ARCH, "--head", head, "--data", f"{head}.npz", "--json", *flags)

    first = run("calibrate", "model.pt", "kind", "-o", "one.pt")
    second = run("calibrate", "one.pt", "urgent", "-o", "two.pt")

    assert (first.json["task"], second.json["task"]) == ("multiclass", "binary")
    assert "calibrated already" not in noted(second)
    assert ictool("fold", "traced.pt", "two.pt.ictool").status == 0
    for model in ("two.pt", "traced.calibrated.pt"):
        assert run("evaluate", model, "kind").metrics == pytest.approx(first.metrics, rel=1e-4)
        assert run("evaluate", model, "urgent").metrics == pytest.approx(second.metrics, rel=1e-4)
    assert ictool("fold", "two.pt", "two.pt.ictool", *ARCH, "--undo", "-o", "back.pt").status == 0
    assert all(torch.equal(each, net.state_dict()[name]) for name, each in torch.load("back.pt").items())
