from pathlib import Path

import numpy as np
import pytest

from ic_tool.core.choices import Activation, Split, Task
from ic_tool.core.errors import InputError
from ic_tool.data.open_dataset import open_dataset
from tests.command import save_identity, save_rows


def label(y, spec="", **model):
    save_rows("rows.npz", np.zeros((len(y), 1)), y)
    Path("data.yaml").write_text(f"test: rows.npz\n{spec}")
    dataset = open_dataset("data.yaml")
    labelling = dataset.labelling(**model)
    return (
        labelling,
        dataset.split(Split.TEST).targets(labelling).tolist(),
        [*dataset.messages.warnings, *dataset.messages.notes],
    )


@pytest.mark.parametrize(
    ("y", "outputs", "task", "targets"),
    [
        ([0, 2, 1], 3, Task.MULTICLASS, [0, 2, 1]),
        ([[0.0], [0.0]], 5, Task.MULTICLASS, [0, 0]),
        ([0, 1, 1], 2, Task.MULTICLASS, [0, 1, 1]),
        ([0, 1, 1], 1, Task.BINARY, [[0], [1], [1]]),
        ([True, False], 1, Task.BINARY, [[1], [0]]),
        (["yes", "no"], 1, Task.BINARY, [[1], [0]]),
        ([2, 3, 4], 1, Task.REGRESSION, [[2], [3], [4]]),
        ([0, 1, 0.5], 1, Task.REGRESSION, [[0], [1], [0.5]]),
        ([[0, 1], [1, 1]], 2, Task.MULTILABEL, [[0, 1], [1, 1]]),
        ([[0, 1.5], [1, 1]], 2, Task.REGRESSION, [[0, 1.5], [1, 1]]),
        ([0, 3, 1], None, Task.MULTICLASS, [0, 3, 1]),
    ],
)
def test_the_task_follows_from_the_head_and_the_labels(y, outputs, task, targets):
    labelling, found, _ = label(y, outputs=outputs)
    assert (labelling.task, found) == (task, targets)


def test_one_hot_labels_need_the_task_unless_the_model_shows_it():
    with pytest.raises(InputError, match=r"one-hot.*--task"):
        label([[0, 1], [1, 0]], outputs=2)
    assert label([[0, 1], [1, 0]], outputs=2, activation=Activation.SOFTMAX)[1] == [1, 0]
    assert label([[0, 1], [1, 0]], outputs=2, activation=Activation.SIGMOID)[1] == [[0, 1], [1, 0]]
    assert label([1, 0], outputs=2, task=Task.MULTILABEL)[1] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("y", "outputs", "cause"),
    [
        ([0, 1, -1, 2], 3, "label -1 is not one of the model's classes (0 to 2)"),
        ([0, 1, 3, 2], 3, "label 3 is not"),
        ([0, 1, 1.5, 2], 3, "label 1.5 is not"),
        ([0, 1, np.nan, 2], 3, "the label is nan"),
        ([0, 1, -1, 1], 1, "label -1 is not one of the model's classes (0 or 1)"),
        ([1, 1, 2, 2], 1, "label 2 is not"),
        ([0.5, 1.5, np.inf, 2], 1, "the label is inf"),
        ([[0, 1], [1, 1], [0, -1], [0, 0]], 2, "label -1 is neither 0 nor 1"),
    ],
)
def test_a_label_that_fits_no_output_is_refused_by_row(y, outputs, cause, ictool):
    rows = save_rows("rows.npz", np.ones((4, outputs)), y)
    assert f"rows.npz, row 2: {cause}" in ictool("evaluate", save_identity("model.pt", outputs), "--data", rows).refusal


def test_a_vector_of_targets_never_broadcasts_against_a_column_of_outputs(ictool):
    rows = save_rows("rows.npz", [[1], [2], [3]], [2, 3, 4])
    metrics = ictool("evaluate", save_identity("model.pt", 1), "--data", rows, "--json").metrics
    assert (metrics["rmse"], metrics["e_avg"]) == pytest.approx((1, 1))


def test_too_few_regression_targets_are_refused():
    with pytest.raises(InputError, match="1 target value a row, but the model has 3 outputs"):
        label([0.5, 1.5], outputs=3, task=Task.REGRESSION)


def test_classes_in_the_spec_order_words_and_renumber_numbers():
    assert label(["cat", " DOG"], "classes: [dog, cat]", outputs=2)[1] == [1, 0]
    assert label([1, 3, 2], "classes: [1, 2, 3]", outputs=3)[1] == [0, 2, 1]
    assert label([-1, 1], "classes: [-1, 1]", outputs=1)[1] == [[0], [1]]
    assert label([1, 0], "classes: [dog, cat]", outputs=2)[1] == [1, 0]


def test_the_models_own_class_order_wins_over_the_sorted_one():
    labelling, targets, (note,) = label(["cat", "dog"], outputs=3, model_classes=["DOG", "owl", "Cat"])
    assert (labelling.names, targets) == (("DOG", "owl", "Cat"), [2, 0])
    assert '"cat" is output 2, "dog" is output 0' in note


def test_a_spec_that_contradicts_the_models_order_is_refused():
    with pytest.raises(InputError, match='"cat" as class 0, but the model has it as class 1'):
        label(["cat", "dog"], "classes: [cat, dog]", outputs=2, model_classes=["dog", "cat"])


def test_a_label_that_the_model_does_not_know_is_refused_by_row():
    with pytest.raises(InputError, match=r'row 1: label "dgo" is not among the model\'s classes \(cat, dog\)'):
        label(["cat", "dgo"], outputs=2, model_classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("y", "model_classes", "warning"),
    [
        (["n1", "n2"], ["tench", "shark"], "paired in that order"),
        (["10", "2"], None, "text order"),
        (["Z", "a"], None, "capital"),
    ],
)
def test_a_class_order_that_is_a_guess_draws_a_warning(y, model_classes, warning):
    _, targets, warnings = label(y, outputs=2, model_classes=model_classes)
    assert targets == [0, 1]
    assert warning in warnings[0]


@pytest.mark.parametrize(("spec", "cause"), [("", "has 2 classes"), ("classes: [cat, dog]", '"classes" lists 2')])
def test_a_class_count_other_than_the_heads_is_refused(spec, cause):
    with pytest.raises(InputError, match=f"{cause}.*tells 3 apart"):
        label(["cat", "dog"], spec, outputs=3)


def test_one_class_too_many_names_the_row_of_the_rarest():
    with pytest.raises(InputError, match=r'row 2: label "dgo", on 1 row, is the rarest of 3 classes'):
        label(["cat", "dog", "dgo", "dog", "cat"], outputs=2)


def test_a_class_that_only_the_training_split_has_keeps_its_place():
    save_rows("train.npz", np.zeros((3, 1)), ["cat", "ant", "dog"])
    assert label(["dog", "cat"], "train: train.npz", outputs=3)[1] == [2, 1]


def test_a_target_scale_is_stated_or_measured_on_training_rows():
    stated = label([[5.5, 7]], "table: {target_scale: {mean: 1, std: 2}}", outputs=2)[0]
    assert (stated.target_mean, stated.target_std) == ((1, 1), (2, 2))
    save_rows("train.npz", np.zeros((2, 1)), [10, 30])
    measured, targets, _ = label([5], "train: train.npz\ntable: {target_scale: true}", outputs=1)
    assert (measured.target_mean, measured.target_std, targets) == ((20,), (10,), [[5]])
    with pytest.raises(InputError, match="rows being scored"):
        label([5], "table: {target_scale: true}", outputs=1)
