from pathlib import Path

import pytest
import torch

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.slices import Slicing
from tests.command import save_identity
from tests.simulated import calibrated, compare, save_predictions, score, with_outputs


def test_classes_are_sliced_by_their_true_label_worst_first(ictool):
    rows = calibrated(Task.MULTICLASS, 500)
    slices = ictool("evaluate", "model.pt", *save_predictions(rows), "--by", "class", "--json").json["slices"]
    losses = torch.nn.functional.cross_entropy(rows.outputs, rows.targets, reduction="none")
    expected = sorted(((losses[rows.targets == label].mean().item(), str(label)) for label in range(5)), reverse=True)
    assert [part["name"] for part in slices] == [name for _, name in expected]
    assert [part["results"][0]["metrics"]["nll"] for part in slices] == pytest.approx([loss for loss, _ in expected])
    assert sum(part["rows"] for part in slices) == 500
    assert all(part["results"][0]["noise_floor"] is None for part in slices)


def test_a_column_slices_the_rows(ictool):
    lines = ["z,region,y", *["2,north,1"] * 9, "2,north,0", *["2,south,1", "2,south,0"] * 3]
    Path("rows.csv").write_text("\n".join(lines))
    Path("data.yaml").write_text("test: rows.csv\ntable: {target: y, features: [z]}\n")
    report = ictool("evaluate", save_identity("model.pt", 1), "--data", "data.yaml", "--by", "region", "--json").json
    found = [(part["name"], part["rows"], part["results"][0]["metrics"]["accuracy"]) for part in report["slices"]]
    assert (report["sliced_by"], found) == ("region", [("south", 6, 0.5), ("north", 10, 0.9)])


@pytest.mark.parametrize(("task", "alone"), [(Task.MULTILABEL, Task.BINARY), (Task.REGRESSION, Task.REGRESSION)])
def test_each_label_or_output_is_a_slice(task, alone):
    rows = calibrated(task, 200, outputs=3)
    worse = with_outputs(rows, rows.outputs * torch.tensor([1, 5, 1]))
    worst = compare(rows, worse, by=[Slicing("class")]).slices[0]
    assert (worst.name, worst.rows) == ("class 1", 200)
    expected = score(Predictions(alone, worse.outputs[:, 1:2], rows.targets[:, 1:2]))
    assert worst.measurements[1].metrics == pytest.approx(
        {name: expected[name] for name in worst.measurements[1].metrics}
    )


def test_a_column_of_identifiers_is_refused():
    rows = calibrated(Task.BINARY, 1500)
    with pytest.raises(InputError, match="1,500 different values"):
        compare(rows, rows, by=[Slicing("id", [str(row) for row in range(1500)])])
