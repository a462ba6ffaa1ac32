from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ic_tool.core.choices import Task
from ic_tool.core.predictions import Predictions
from ic_tool.tasks.definition import FEWEST_ROWS
from ic_tool.tasks.table import TASKS
from tests.command import save_identity, save_rows
from tests.simulated import ROW_TASKS, calibrated, labelling_for, save_predictions, with_outputs


def doubt(predictions):
    return TASKS[predictions.task].doubt(predictions) if len(predictions) >= FEWEST_ROWS else None


def looks_memorised(held_out, train):
    return TASKS[held_out.task].looks_memorised(held_out, train)


def mismatch(predictions):
    return TASKS[predictions.task].mismatch(predictions, labelling_for(predictions))


def with_targets(predictions, targets):
    return Predictions(predictions.task, predictions.outputs, targets)


def test_two_swapped_classes_are_named_and_never_learnt(ictool):
    rows = calibrated(Task.MULTICLASS, 2000, outputs=10)
    data = save_predictions(with_targets(rows, torch.tensor([0, 1, 2, 5, 4, 3, 6, 7, 8, 9])[rows.targets]))
    refusal = ictool("calibrate", "model.pt", *data).refusal
    assert 'classes "3" and "5" look swapped' in refusal
    assert not Path("model.calibrated.pt").exists()
    assert '"3" and "5"' in ictool("evaluate", "model.pt", *data, "--json").json["warnings"][0]
    assert ictool("calibrate", "model.pt", *data, "--mode", "T", "--allow-mismatch").status == 0


def test_a_target_in_dollars_is_refused_until_its_scale_is_given(ictool):
    rows = calibrated(Task.REGRESSION, 400, outputs=1, spread=1)
    table = torch.cat([rows.outputs, 200_000 + 115_000 * rows.targets], dim=1)
    np.savetxt("homes.csv", table, delimiter=",", header="size,price", comments="")
    save_identity("model.pt", 1)
    Path("bare.yaml").write_text("test: homes.csv\ntable: {target: price}\n")
    Path("scaled.yaml").write_text(
        "test: homes.csv\ntable: {target: price, target_scale: {mean: 200000, std: 115000}}\n"
    )
    assert "target_scale" in ictool("calibrate", "model.pt", "--data", "bare.yaml").refusal
    assert ictool("calibrate", "model.pt", "--data", "scaled.yaml", "--json").json["warnings"] == []


def test_four_rows_that_are_worse_than_chance_are_refused(ictool):
    data = ("--data", save_rows("rows.npz", [[1, 0]] * 4, [0, 1, 1, 1]), "--mode", "T", "--fit-split", "all", "--l2", 0)
    refusal = ictool("calibrate", save_identity("model.pt", 2), *data).refusal
    assert "worse than chance" in refusal
    assert "order" in refusal


@pytest.mark.parametrize(
    ("task", "outputs", "targets"),
    [
        (Task.MULTICLASS, [[0.5, 0]] * 4, [0, 0, 0, 1]),
        (Task.MULTICLASS, [[10.0, 0]] * 4, [0, 0, 0, 1]),
        (Task.BINARY, [[20.0]] * 4, [[1.0], [1], [1], [0]]),
        (Task.REGRESSION, [[1.0], [2], [3]], [[2.0], [3], [4]]),
    ],
)
def test_a_handful_of_sound_rows_raises_no_alarm(task, outputs, targets):
    rows = Predictions(task, torch.tensor(outputs).double(), torch.tensor(targets))
    assert (mismatch(rows), doubt(rows), looks_memorised(rows, None)) == (None, None, False)


def test_flipped_binary_labels_are_worse_than_chance():
    rows = calibrated(Task.BINARY, 200)
    assert "worse than chance" in mismatch(with_targets(rows, 1 - rows.targets))


def test_a_wholly_different_order_is_seen_with_ten_rows_a_class():
    rows = calibrated(Task.MULTICLASS, 1000, outputs=100)
    assert "out of the model's order" in mismatch(with_targets(rows, (rows.targets + 1) % 100))


@pytest.mark.parametrize("task", [Task.MULTILABEL, Task.REGRESSION])
def test_swapped_target_columns_are_named(task):
    rows = calibrated(task, 300)
    assert '"class 1" and "class 3"' in mismatch(with_targets(rows, rows.targets[:, [0, 3, 2, 1, 4]]))


@pytest.mark.parametrize(("scale", "offset"), [(1e5, 2e5), (1e-3, 0), (12, 0), (1, 273)])
def test_other_units_are_seen(scale, offset):
    rows = calibrated(Task.REGRESSION, 300, outputs=1)
    assert "target_scale" in mismatch(with_targets(rows, rows.targets * scale + offset))


@pytest.mark.parametrize("task", ROW_TASKS)
@pytest.mark.parametrize("outputs", [2, 3, 10, 100])
def test_weak_biased_and_untrained_models_are_no_mismatch(task, outputs):
    for trial in range(12):
        rows = calibrated(task, (30, 300, 1000)[trial % 3], outputs, spread=(0.3, 1, 3, 6)[trial % 4])
        width = rows.outputs.shape[1]
        features = torch.cat([rows.outputs, torch.randn(len(rows), 20)], dim=1).float()
        untrained = nn.Linear(width + 20, width)(features / features.std(dim=0)).detach().double()
        biased = 0.7 * rows.outputs + torch.randn_like(rows.outputs) + torch.randn(width)
        for said in (rows.outputs, biased, untrained, torch.zeros_like(biased)):
            assert mismatch(with_outputs(rows, said)) is None


def test_a_model_that_leans_to_a_rare_class_is_no_mismatch():
    rows = calibrated(Task.MULTICLASS, 5000, outputs=4)
    common = rows.take((rows.targets != 1) | (torch.rand(5000) < 0.1))
    assert mismatch(with_outputs(common, common.outputs[:, [0, 0, 2, 3]] + torch.tensor([0, 0.5, 0, 0]))) is None


@pytest.mark.parametrize("task", ROW_TASKS)
def test_only_a_model_near_chance_is_doubted(task):
    rows = calibrated(task, 2000)
    assert doubt(rows) is None
    assert "Check the preprocessing" in doubt(with_outputs(rows, rows.outputs.flip(0)))


def test_a_sound_model_that_never_predicts_the_rare_class_is_not_doubted():
    logits = (torch.randn(3000, 1).clamp(max=3) - 3.5).double()
    assert doubt(Predictions(Task.BINARY, logits, torch.bernoulli(logits.sigmoid()))) is None


def test_rows_look_memorised_only_when_nearly_all_are_right_and_the_model_is_sure():
    rows = calibrated(Task.MULTICLASS, 1000, spread=10)
    learnt = with_targets(rows, rows.outputs.argmax(dim=1))
    assert looks_memorised(learnt, None)
    assert not looks_memorised(rows, learnt)
    assert not looks_memorised(learnt, with_outputs(learnt, 10 * learnt.outputs))
    assert not looks_memorised(with_outputs(learnt, learnt.outputs / 5), None)  # as label smoothing leaves it
