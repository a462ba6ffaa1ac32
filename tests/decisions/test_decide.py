"""`--decide`, through the commands."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import precision_score, recall_score
from torch import nn

import ic_tool
from tests.command import save_identity, save_rows
from tests.decisions.jobs import columns_of, drawn, probabilities, read_csv, table_job, write_csv

OUTPUT = "model.calibrated.pt"
RULES = [
    ("coverage=0.9", 4),
    ("class-coverage=0.9", 4),
    ("error=0.05", 4),
    ("coverage=0.95", 1),
    ("class-coverage=0.9", 1),
    ("error=0.05", 1),
    ("recall=0.9", 1),
    ("precision=0.9", 2),
    ("cost=1:20", 1),
]


def kept_in_plain_pytorch(decision, x):
    p = probabilities(OUTPUT, x, sigmoid=x.shape[1] == 1)
    p, thresholds = np.hstack([1 - p, p]) if x.shape[1] == 1 else p, np.array(decision["thresholds"], np.float32)
    if "coverage" in decision["rule"]:
        return p >= thresholds
    if decision["rule"] == "error":
        return (p == p.max(1, keepdims=True)) & (p >= thresholds)
    return np.stack([p[:, 1] < thresholds, p[:, 1] >= thresholds], 1)


def figures_of(kept, y):
    held, answered = kept[np.arange(len(y)), y], kept.any(1)
    found = {"coverage": held.mean(), "set_size": kept.sum(1).mean(), "answered": answered.mean()}
    found["selective_error"] = 1 - held[answered].mean()
    if kept.shape[1] == 2:
        found |= {"recall": recall_score(y, kept[:, 1]), "precision": precision_score(y, kept[:, 1])}
        found["cost"] = np.mean(kept[:, 1] * (y == 0) + 20 * ~kept[:, 1] * (y == 1))
    return found


@pytest.mark.parametrize(("rule", "outputs"), RULES)
def test_the_json_threshold_in_plain_pytorch_gives_predicts_decisions_and_evaluates_figures(ictool, rule, outputs):
    report = ictool("calibrate", *table_job(outputs), "--decide", rule).json
    x, y = drawn(5000, outputs, 1)
    kept = kept_in_plain_pytorch(decision := report["decision"], x)
    write_csv("new.csv", columns_of(x))
    assert ictool("predict", OUTPUT, "--data", "new.csv", "-o", "out.csv", "--json").json["decision"] == decision
    assert read_csv("out.csv")["decision"] == ["|".join(map(str, each.nonzero()[0])) for each in kept]

    write_csv("test.csv", {**columns_of(x), "label": y})
    judged, truth = ictool("evaluate", OUTPUT, "--data", "test.csv", "--all-rows", "--json").json, figures_of(kept, y)
    own = {"coverage": "coverage set_size", "error": "answered selective_error", "cost": "cost recall"}
    names = own.get(decision["rule"].removeprefix("class-"), "recall precision").split()
    assert {name: judged["results"][0]["metrics"][name] for name in names} == pytest.approx(
        {n: truth[n] for n in names}
    )
    assert judged["decision"] == decision
    assert len(decision["thresholds"]) > 1 or repr(decision["thresholds"][0]) in report["conclusion"]
    if rule != "cost=1:20":
        promised = {"error": "selective_error"}.get(decision["rule"], decision["rule"].removeprefix("class-"))
        assert truth[promised] == pytest.approx(decision["level"], abs=0.035)


def test_the_threshold_comes_from_rows_that_the_fit_has_not_seen():
    """On the rows that fitted it, a free matrix would cover about three rows in four."""
    found = []
    for seed in range(12):
        data = {name: drawn(rows, 10, seed + rows) for name, rows in (("validation", 300), ("test", 2000))}
        settings = ic_tool.Settings(scores="logits", decide="coverage=0.9", mode="matrix", l2=1e-4, accept="worse")
        found.append(ic_tool.calibrate(None, data, settings).results[-1].metrics["coverage"])
    assert 0.88 < np.mean(found) < 0.93


def test_evaluate_leaves_out_the_rows_that_set_the_threshold(ictool):
    report = ictool("calibrate", *table_job(4), "--decide", "error=0.05").json
    assert report["splits"] == {"validation": 1000, "threshold": 1000, "test": 2000}
    again = ictool("evaluate", OUTPUT, "--data", "val.csv", "--json").json
    assert again["rows"] == 2000
    assert again["results"][0]["metrics"] == pytest.approx(report["results"][-1]["metrics"], abs=1e-5)


def test_gates_judge_a_rules_figures(ictool):
    job = *table_job(4), "--decide", "error=0.05"
    assert ictool("calibrate", *job, "--require", "answered>=0.99").stopped["gates"][0]["status"] == "failed"
    assert ictool("calibrate", *job, "--require", "selective_error<=0.07").json["passed"]
    assert ictool("evaluate", OUTPUT, *job[1:4], "--require", "answered>=0.99").stopped["gates"]
    assert "takes a --decide rule" in ictool("evaluate", *job[:4], "--require", "answered>=0.5").refusal


def test_a_baseline_without_the_rule_is_still_compared(ictool):
    ictool("calibrate", *table_job(4), "--decide", "coverage=0.9")
    flags = "--data", "val.csv", "--baseline", "model.pt", "--require", "nll<=baseline", "--json"
    before, after = (each["metrics"] for each in ictool("evaluate", OUTPUT, *flags).json["results"])
    assert (before["coverage"], after["coverage"]) == (None, pytest.approx(0.9, abs=0.03))


@pytest.mark.parametrize(
    ("rule", "outputs", "words"),
    [
        ("recall=0.9", 4, "is for two classes"),
        ("covrage=0.9", 4, "coverage"),
        ("coverage=90", 4, "0.9 for 90%"),
        ("coverage=0,9", 4, "decimal point"),
        ("error", 4, "give a rule and its level"),
        ("cost=20", 1, "cost=1:20"),
        ("cost=0:1", 1, "above 0"),
    ],
)
def test_a_rule_that_does_not_suit_is_refused(ictool, rule, outputs, words):
    assert words in ictool("calibrate", *table_job(outputs, 200), "--decide", rule).refusal
    assert not Path(OUTPUT).exists()


def test_a_regression_and_rows_that_are_all_fitted_are_refused(ictool):
    assert (
        "no fit has seen" in ictool("calibrate", *table_job(4), "--decide", "error=0.1", "--fit-split", "all").refusal
    )
    x = np.random.default_rng(0).normal(size=(200, 1))
    flags = "--data", save_rows("val.npz", x, x[:, 0] + 0.1), "--decide", "coverage=0.9"
    assert "is a regression" in ictool("calibrate", save_identity("model.pt", 1), *flags).refusal


@pytest.mark.parametrize(
    ("rule", "outputs"), [("coverage=0.995", 4), ("class-coverage=0.98", 4), ("recall=0.99", 1), ("error=0.02", 1)]
)
def test_the_number_of_rows_that_a_refusal_asks_for_is_enough(ictool, rule, outputs):
    refusal = ictool("calibrate", *table_job(outputs, 300), "--decide", rule).refusal
    needed = int(re.search(r"([\d,]+) held-out rows", refusal)[1].replace(",", ""))
    assert not Path(OUTPUT).exists()
    assert 300 < needed < 50_000
    assert ictool("calibrate", *table_job(outputs, needed), "--decide", rule).json["decision"]


def test_a_level_beyond_the_model_is_not_blamed_on_the_rows(ictool):
    x, y = drawn(4000, 4, 0)
    y = np.where(np.random.default_rng(1).random(4000) < 0.4, (y + np.arange(4000)) % 4, y)
    flags = "--data", save_rows("val.npz", x, y), "--decide", "error=0.02"
    assert "More rows are unlikely to help" in ictool("calibrate", save_identity("model.pt", 4), *flags).refusal


def test_evaluate_sets_no_threshold_on_the_rows_that_it_reports_on(ictool):
    job = table_job(1)
    assert "ictool calibrate --decide recall=0.9" in ictool("evaluate", *job, "--decide", "recall=0.9").refusal
    assert ictool("evaluate", *job, "--decide", "cost=1:3").json["decision"]["thresholds"] == [0.25]


def test_a_rule_counts_the_prior(ictool):
    report = ictool("calibrate", *table_job(1, 20_000), "--decide", "precision=0.7", "--prior", "0.15").json
    x, y = drawn(200_000, 1, 1)
    called = kept_in_plain_pytorch(report["decision"], x)[:, 1]
    assert 0.69 < precision_score(y, called, sample_weight=np.where(y, 0.15, 0.85)) < 0.85


def test_a_rule_counts_groups(ictool):
    x, y = (np.repeat(each, 100, axis=0) for each in drawn(60, 1, 0))
    x += np.random.default_rng(0).normal(size=x.shape) / 100
    write_csv("val.csv", {**columns_of(x), "label": y, "patient": np.arange(6000) // 100})
    flags = "--data", "val.csv", "--group", "patient", "--decide", "error=0.05"
    assert "in 15 groups" in ictool("calibrate", save_identity("model.pt", 1), *flags).refusal


def test_with_times_the_threshold_comes_from_later_rows_than_the_fit(ictool):
    x, y = drawn(4000, 4, 0)
    x[1000:] /= 2
    write_csv("val.csv", {**columns_of(x), "label": y, "day": np.arange(4000) // 10})
    flags = "--data", "val.csv", "--time", "day", "--decide", "coverage=0.9", "--accept", "worse", "--json"
    report = ictool("calibrate", save_identity("model.pt", 4), *flags, "--mode", "T").json
    held = kept_in_plain_pytorch(report["decision"], x)[np.arange(4000), y]
    assert held[1000:2000].mean() == pytest.approx(0.901, abs=0.001)


def test_rows_on_which_the_promise_clearly_fails_raise_a_doubt(ictool):
    ictool("calibrate", *table_job(4), "--decide", "coverage=0.9")
    x, y = drawn(3000, 4, 1)
    write_csv("test.csv", {**columns_of(x + 4 * np.random.default_rng(0).normal(size=x.shape)), "label": y})
    assert (
        "the rule coverage=0.9 gives" in ictool("evaluate", OUTPUT, "--data", "test.csv", "--json").json["warnings"][0]
    )


def test_each_label_of_a_multilabel_model_gets_its_own_threshold(ictool):
    job = save_identity("model.pt", 3), "--data", save_rows("val.npz", *drawn(6000, 3, 0, multilabel=True, offset=-2))
    assert "is multilabel" in ictool("calibrate", *job, "--decide", "coverage=0.9").refusal
    thresholds = ictool("calibrate", *job, "--decide", "recall=0.9", "--json").json["decision"]["thresholds"]
    x, y = drawn(20_000, 3, 1, multilabel=True, offset=-2)
    called = probabilities(OUTPUT, x, sigmoid=True) >= np.array(thresholds, np.float32)
    recalls = recall_score(y, called, average=None)
    assert ((recalls > 0.885) & (recalls < 0.95)).all()
    report = ictool("evaluate", OUTPUT, "--data", save_rows("test.npz", x, y), "--by", "class", "--json").json
    by_name = {each["name"]: each["results"][0]["metrics"]["recall"] for each in report["slices"]}
    assert [by_name[name] for name in "012"] == pytest.approx(recalls)
    assert ictool("predict", OUTPUT, "--data", "test.npz", "-o", "out.csv").status == 0
    assert read_csv("out.csv")["decision"] == ["|".join(map(str, each.nonzero()[0])) for each in called]


@pytest.mark.parametrize("side", [4, 48])
def test_pixels_get_sets_that_count_images(side):
    def images(count):
        x = 3 * torch.randn(count, 3, side, side)
        return 2 * x, (x - (-torch.rand_like(x).log()).log()).argmax(1)

    model = nn.Conv2d(3, 3, 1).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.eye(3)[..., None, None], 0
    data, settings = {"validation": images(200), "test": images(100)}, ic_tool.Settings(decide="coverage=0.9")
    report, (x, y) = ic_tool.calibrate(model, data, settings), data["test"]
    held = report.model(x).softmax(1).gather(1, y[:, None]) >= report.results[-1].decision.thresholds[0]
    assert report.results[-1].metrics["coverage"] == pytest.approx(float(held.double().mean()), abs=0.004)
    assert 0.88 < held.double().mean() < 0.93
    with pytest.raises(ic_tool.InputError, match="cannot support"):
        ic_tool.calibrate(model, data | {"validation": images(10)}, settings)


def test_the_threshold_holds_for_the_head_as_it_is_stored(ictool):
    x, y = drawn(4000, 4, 0)
    flags = "--data", save_rows("val.npz", x, y), "--decide", "coverage=0.9", "--mode", "matrix", "--json"
    report = ictool("calibrate", save_identity("model.pt", 4, torch.bfloat16), *flags).json
    assert ictool("evaluate", OUTPUT, "--data", "val.npz", "--json").metrics["coverage"] == pytest.approx(
        report["results"][-1]["metrics"]["coverage"], abs=1e-9
    )


def test_a_rule_survives_fold_from_a_record_and_from_a_map(ictool):
    job = *table_job(4), "--decide", "class-coverage=0.9"
    for source, arguments in (
        (f"{OUTPUT}.ictool", job),
        ("map.ictool", ("--scores", "logits", "-o", "map.ictool", *job[1:])),
    ):
        decision = ictool("calibrate", *arguments).json["decision"]
        assert ictool("fold", "model.pt", source, "-o", "folded.pt", "--force").status == 0
        assert ictool("inspect", "folded.pt", "--json").json["decision"] == decision
        assert ictool("evaluate", "folded.pt", *job[1:4]).json["decision"] == decision


def test_a_temperature_on_top_moves_a_recalls_threshold_keeps_a_costs_and_voids_a_set(ictool):
    x, on_top = drawn(3000, 1, 1)[0], ("fold", OUTPUT, "--temperature", "1.5", "-o", "cooler.pt", "--force", "--json")
    before = ictool("calibrate", *table_job(1), "--decide", "recall=0.9").json["decision"]
    assert ictool(*on_top).status == 0
    (after,) = ictool("inspect", "cooler.pt", "--json").json["decision"]["thresholds"]
    assert (
        (probabilities("cooler.pt", x, sigmoid=True)[:, 0] >= after) == kept_in_plain_pytorch(before, x)[:, 1]
    ).all()
    before = ictool("calibrate", *table_job(1), "--decide", "cost=1:9", "--force").json["decision"]
    assert ictool(*on_top).status == 0
    assert ictool("inspect", "cooler.pt", "--json").json["decision"] == before
    ictool("calibrate", *table_job(1), "--decide", "coverage=0.9", "--force")
    assert "would be void" in ictool(*on_top).stopped["warnings"][0]


def test_calibrating_again_sets_the_rule_again_on_new_rows_only(ictool):
    job = table_job(4)
    ictool("calibrate", *job, "--decide", "coverage=0.9")
    assert "Give its original, or new rows" in ictool("calibrate", OUTPUT, *job[1:]).refusal
    assert ictool("calibrate", OUTPUT, *job[1:], "--decide", "none", "--dry-run").json["decision"] is None
    x, y = drawn(4000, 4, 1)
    report = ictool("calibrate", OUTPUT, "--data", write_csv("val2.csv", {**columns_of(x), "label": y}), "--json").json
    assert report["decision"]["rule"] == "coverage"


def test_before_is_at_todays_threshold_and_after_at_the_rules(ictool):
    report = ictool("calibrate", *table_job(1), "--decide", "cost=1:9", "--threshold", "0.3").json
    assert [each["threshold"] for each in (report["results"][0], report["results"][-1])] == [0.3, 0.1]
    assert ictool("evaluate", OUTPUT, "--data", "val.csv", "--json").json["threshold"] == 0.1


def test_an_ensembles_rule_is_for_its_mixture_alone(ictool):
    _, *data = table_job(4)
    members = [save_identity(f"{name}.pt", 4) for name in "ab"]
    decision = ictool("calibrate", *members, *data, "--ensemble", "--decide", "error=0.05").json["decision"]
    written = "a.calibrated.pt", "b.calibrated.pt"
    assert ictool("evaluate", *written, *data, "--ensemble").json["decision"] == decision
    assert ictool("predict", *written, *data, "--ensemble", "-o", "out.csv").json["decision"] == decision
    alone = ictool("evaluate", written[0], *data).json
    assert alone["decision"] is None
    assert any("an ensemble of 2" in each for each in alone["notes"])


def test_a_baseline_is_judged_at_its_own_rule(ictool):
    job = table_job(1)
    ictool("calibrate", *job, "--decide", "recall=0.98", "-o", "old.pt")
    ictool("calibrate", *job, "--decide", "cost=1:1")
    report = ictool("evaluate", OUTPUT, *job[1:], "--baseline", "old.pt", "--require", "recall>=baseline-0.02").stopped
    assert report["results"][0]["metrics"]["recall"] > 0.97


def test_grouped_rows_compare_a_rule_with_models_that_have_none(ictool):
    x, y = drawn(4000, 3, 0)
    write_csv("val.csv", {**columns_of(x), "label": y, "patient": np.arange(4000) // 2})
    flags = "--data", "val.csv", "--group", "patient", "--json"
    ictool("calibrate", save_identity("model.pt", 3), *flags, "--decide", "error=0.1", "--prior", "0.5,0.3,0.2")
    assert (
        ictool("evaluate", OUTPUT, *flags, "--baseline", "model.pt").json["results"][0]["metrics"]["answered"] is None
    )
