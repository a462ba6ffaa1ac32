"""Saved scores with named, stray and masked columns, and exact zeros. The manual's recipe is the reference."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from tests.command import save_identity
from tests.reference import draw_labels, noted, reported_rows, warned

PETS = ("dog", "cat", "bird")


def by_the_manual(*arguments, **options):
    recipe = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/scores.md").read_text("utf-8"), re.S)
    exec(recipe[1], names := {})
    return names["calibrated"](*arguments, **options)


def save(path, **columns):
    rows = zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)
    Path(path).write_text("\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]))
    return path


def run(ictool, command, kind, data, *more):
    return ictool(command, *more, "--scores", kind, "--data", data, "--json")


def pets(rows):
    logits = 2 * torch.randn(rows, 3).double()
    y = draw_labels(logits * 0.6 + torch.tensor([0.8, 0, -0.6])).numpy()
    return logits.softmax(1).numpy(), y, np.array(PETS)[y]


def two_classes(rows):
    logit = 2 * np.random.randn(rows)
    return logit, (np.random.rand(rows) < expit(0.5 * logit - 0.7)).astype(int)


@pytest.mark.parametrize("spelling", ["{}", "p_{}", "{}_prob", "P({})", "Score {}"])
@pytest.mark.parametrize("labels", ["words", "numbers"])
def test_a_map_finds_its_columns_by_name(ictool, spelling, labels):
    p, y, words = pets(2000)
    save("val.csv", **dict(zip(PETS, p.T, strict=True)), label=words if labels == "words" else y)
    assert run(ictool, "calibrate", "probabilities", "val.csv", "--prior", "rows", "--mode", "vector").status == 0
    p, y, words = pets(500)
    save("new.csv", **{spelling.format(PETS[i]): p[:, i] for i in (2, 0, 1)}, label=words if labels == "words" else y)
    outcome = run(ictool, "evaluate", "probabilities", "new.csv", "val.ictool")
    assert outcome.metrics["nll"] == pytest.approx(log_loss(y, by_the_manual(p, "probabilities", path="val.ictool")))
    assert ictool("inspect", "val.ictool", "--json").json["calibration"]["columns"] == list(PETS)
    assert "dog, cat, bird" in ictool("inspect", "val.ictool").stdout


def test_a_map_refuses_other_columns_and_says_when_it_goes_by_position(ictool):
    p, y, words = pets(600)
    save("val.csv", **dict(zip(PETS, p.T, strict=True)), label=words)
    run(ictool, "calibrate", "probabilities", "val.csv", "--prior", "rows")
    p, y, words = pets(300)
    save("other.csv", dog=p[:, 0], cat=p[:, 1], fish=p[:, 2], label=y)
    assert "columns dog, cat, bird" in run(ictool, "evaluate", "probabilities", "other.csv", "val.ictool").refusal
    expected = log_loss(y, by_the_manual(p, "probabilities", path="val.ictool"))
    np.savez("new.npz", x=p, y=words)
    outcome = run(ictool, "evaluate", "probabilities", "new.npz", "val.ictool")
    assert (outcome.metrics["nll"], "by position" in noted(outcome)) == (pytest.approx(expected), True)
    np.savez("turned.npz", x=p[:, ::-1], y=words)
    outcome = run(ictool, "evaluate", "probabilities", "turned.npz", "val.ictool", "--classes", "bird,cat,dog")
    assert outcome.metrics["nll"] == pytest.approx(expected)


@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1)])
def test_a_map_of_one_class_serves_the_other(ictool, labels):
    logit, y = two_classes(2000)
    save("val.csv", p_yes=expit(logit), label=np.array(labels)[y])
    assert run(ictool, "calibrate", "probabilities", "val.csv", "--prior", "rows", "--mode", "vector").status == 0
    logit, y = two_classes(500)
    save("new.csv", p_no=expit(-logit), label=np.array(labels)[y])
    expected = log_loss(y, by_the_manual(expit(logit)[:, None], "probabilities", True, "val.ictool"))
    assert run(ictool, "evaluate", "probabilities", "new.csv", "val.ictool").metrics["nll"] == pytest.approx(expected)


def test_a_map_is_folded_in_the_order_of_the_models_classes(ictool):
    transformers = pytest.importorskip("transformers")
    p, _, words = pets(2000)
    save("val.csv", **dict(zip(PETS, np.log(p).T, strict=True)), label=words)
    run(ictool, "calibrate", "logits", "val.csv", "--prior", "rows", "--mode", "vector")
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], id2label=dict(enumerate(sorted(PETS))))
    (model := transformers.ResNetForImageClassification(config).eval()).save_pretrained("m")
    assert ictool("fold", "m", "val.ictool", "-o", "new").status == 0
    x, order = torch.randn(5, 3, 32, 32), [sorted(PETS).index(each) for each in PETS]
    with torch.no_grad():
        old, new = model(x).logits, type(model).from_pretrained("new")(x).logits
    np.testing.assert_allclose(new.softmax(1)[:, order], by_the_manual(old[:, order], path="val.ictool"), atol=1e-5)


def test_numbered_columns_go_by_their_numbers(ictool):
    logits = 3 * torch.randn(300, 11).double()
    y = draw_labels(logits)
    save("val.csv", **{f"logit_{i}": logits[:, i] for i in sorted(range(11), key=str)}, label=y)
    expected = log_loss(y, logits.softmax(1))
    assert run(ictool, "evaluate", "logits", "val.csv").metrics["nll"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "header"),
    [
        ("logits", "fold,logit,label"),
        ("logits", "latency,Logit,label"),
        ("probabilities", "id,label,prob"),
        ("probabilities", "y_true,y_prob"),
        ("probabilities", "y_true,y_pred,y_score"),
        ("probabilities", "name,actual,predicted,probability"),
    ],
)
def test_a_stray_column_is_no_score(ictool, kind, header):
    logit, y = two_classes(400)
    known = {"fold": np.arange(400) % 5, "id": np.arange(400), "latency": np.random.rand(400), "logit": logit}
    known |= {"name": [f"row {i}" for i in range(400)]} | dict.fromkeys(("label", "y_true", "actual"), y)
    known |= dict.fromkeys(("y_pred", "predicted"), 1 * (logit > 0))
    save("val.csv", **{name: known.get(name.lower(), expit(logit)) for name in header.split(",")})
    assert run(ictool, "evaluate", kind, "val.csv").metrics["nll"] == pytest.approx(log_loss(y, expit(logit)))


def test_a_column_that_may_be_stray_is_named_with_a_remedy_that_works(ictool):
    logit, y = two_classes(400)
    save("val.csv", fold=np.arange(400) % 5, z=logit, label=y)
    refusal = run(ictool, "evaluate", "logits", "val.csv").refusal
    assert 'column "fold"' in refusal
    remedy = re.search(r"--features \w+", refusal)[0].split()
    assert run(ictool, "evaluate", "logits", "val.csv", *remedy).metrics["nll"] == pytest.approx(
        log_loss(y, expit(logit))
    )


@pytest.mark.parametrize("task", ["multiclass", "binary", "multilabel", "regression"])
def test_the_tools_own_predictions_are_scores(ictool, task):
    logits = 2 * torch.randn(300, 1 if task == "binary" else 3).double()
    y = {"multiclass": draw_labels(logits), "regression": logits + torch.randn(300, 3)}.get(task)
    np.savez("val.npz", x=logits, y=torch.bernoulli(logits.sigmoid()).long() if y is None else y)
    kinds = ("values", "values") if task == "regression" else ("logits", "probabilities")
    first = run(ictool, "evaluate", kinds[0], "val.npz", "--task", task, "--predictions", "out.csv").metrics
    again = run(ictool, "evaluate", kinds[1], "out.csv", *["--task", task] * (task == "multilabel")).metrics
    assert again == pytest.approx(first, abs=1e-6)


def test_predictions_of_before_and_after_are_not_pooled(ictool):
    p, y, _ = pets(600)
    np.savez("val.npz", x=p, y=y)
    run(ictool, "calibrate", "probabilities", "val.npz", "--mode", "T", "--prior", "rows", "--predictions", "out.csv")
    assert "under 2 models" in run(ictool, "evaluate", "probabilities", "out.csv").refusal


@pytest.mark.parametrize("columns", [1, 3])
def test_a_forests_zeros_get_a_smoothing_that_the_map_holds(ictool, columns):
    logits = 2.5 * torch.randn(3000, max(columns, 2)).double()
    y = draw_labels(logits * 0.6).numpy()
    votes = np.stack([np.random.multinomial(20, each) for each in logits.softmax(1).numpy()])[:, -columns:] / 20
    np.savez("val.npz", probabilities=votes, y=y)
    assert "no chance" in warned(run(ictool, "evaluate", "probabilities", "val.npz"))
    outcome = run(ictool, "calibrate", "probabilities", "val.npz", "-o", "map.ictool", "--predictions", "out.csv")
    rows, mapped = reported_rows(), by_the_manual(votes, "probabilities", columns == 1)
    assert outcome.json["results"][0]["metrics"]["nll"] == pytest.approx(log_loss(y[rows], votes[rows]), rel=1e-3)
    assert outcome.metrics["nll"] == pytest.approx(log_loss(y[rows], mapped[rows]))
    assert outcome.metrics["nll"] < 1.05 * log_loss(y[rows], (logits * 0.6).softmax(1)[rows])
    again = run(ictool, "evaluate", "probabilities", "val.npz", "map.ictool")
    assert (again.metrics["nll"], warned(again)) == (pytest.approx(outcome.metrics["nll"]), "")
    assert "heads.0.new.weight" not in load_file("map.ictool")
    assert ictool("inspect", "map.ictool", "--json").json["calibration"]["smoothing"] > 0
    assert "smooths" in ictool("fold", save_identity("m.pt", columns), "map.ictool").refusal


@pytest.mark.parametrize("mask", [np.finfo(np.float32).min, np.finfo(np.float64).min, -np.inf, -1e9, -65504])
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_masked_options_count_for_nothing(ictool, mask, suffix):
    logits = 5 * np.random.randn(2000, 5)
    absent = np.arange(5) >= np.random.choice([2, 2, 3, 3, 4, 5], 2000)[:, None]
    y = draw_labels(torch.tensor(np.where(absent, -np.inf, logits / 2.5))).numpy()
    stored = np.where(absent, mask, logits).astype(np.float64 if mask < -1e39 else np.float32)
    np.savez("val.npz", logits=stored, y=y)
    save("val.csv", **dict(zip("abcde", stored.T, strict=True)), label=y)
    outcome = run(ictool, "calibrate", "logits", f"val.{suffix}", "-o", "map.ictool", "--fit-split", "all")

    def loss(temperature):
        return log_loss(y, softmax(np.where(absent, -np.inf, logits / temperature), axis=1))

    best = minimize_scalar(loss, bounds=(1, 9))
    assert outcome.json["temperature"] == pytest.approx(best.x, rel=0.02)
    assert outcome.metrics["nll"] == pytest.approx(log_loss(y, by_the_manual(stored)), rel=1e-5)


def test_a_label_that_is_masked_is_refused_by_row(ictool):
    np.savez("val.npz", logits=[[0, 1, -np.inf], [0, 2, -np.inf]], y=[1, 2])
    assert "row 1: its label is an option that is masked" in run(ictool, "evaluate", "logits", "val.npz").refusal


def test_answers_that_leave_some_probability_are_divided_by_their_sum(ictool):
    p, y, _ = pets(1000)
    np.savez("val.npz", x=(given := p * np.random.uniform(0.4, 0.95, (1000, 1))), y=y)
    outcome = run(
        ictool, "calibrate", "probabilities", "val.npz", "-o", "map.ictool", "--fit-split", "all", "--prior", "rows"
    )
    assert outcome.json["results"][0]["metrics"]["nll"] == pytest.approx(log_loss(y, p))
    assert outcome.metrics["nll"] == pytest.approx(log_loss(y, by_the_manual(given, "probabilities")))
    assert "divided by their sum" in noted(outcome)


@pytest.mark.parametrize(
    "flags", [("--group", "region", "--group", "sex"), ("--seed=1", "--seed", "2"), ("-o", "a", "--output", "b")]
)
def test_no_value_of_a_flag_is_dropped(ictool, flags):
    assert "is given 2 times" in ictool("calibrate", "--scores", "logits", "--data", "val.npz", *flags).refusal


def test_a_label_that_no_column_is_named_after_is_refused(ictool):
    p, _, words = pets(100)
    save("val.csv", p_dog=p[:, 0], p_cat=p[:, 1], p_fowl=p[:, 2], label=words)
    assert '"bird"' in run(ictool, "evaluate", "probabilities", "val.csv").refusal
