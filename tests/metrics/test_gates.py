import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ic_tool.core.choices import Task
from ic_tool.core.errors import InputError
from ic_tool.metrics.gates import parse_gate
from tests.command import save_linear
from tests.simulated import calibrated, compare, save_predictions, with_outputs


@pytest.fixture
def data():
    return save_predictions(calibrated(Task.MULTICLASS, 3000))


def verdict(outcome):
    return json.loads(outcome.stdout)["gates"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ece<=0.03", ("ece", "<=", 0.03, False)),
        (" ECE < 3e-2 ", ("ece", "<", 0.03, False)),
        ("e_avg>-.5", ("e_avg", ">", -0.5, False)),
        ("nll<=baseline", ("nll", "<=", 0, True)),
        ("accuracy >= Baseline - 0.005", ("accuracy", ">=", -0.005, True)),
    ],
)
def test_gates_are_read(text, expected):
    gate = parse_gate(text)
    assert (gate.metric.name, gate.operator, gate.bound, gate.against_baseline) == expected


@pytest.mark.parametrize(
    ("gate", "advice"),
    [
        ("acuracy>=0.9", 'Did you mean "accuracy"?'),
        ("loss<=1", 'Did you mean "nll"?'),
        ("f1>=0.9", "Choose from: nll, accuracy"),
        ("ece", "with the quotes"),
        ("ece=<0.03", "is not one of <="),
        ("ece<=nan", "is not a number"),
        ("nll<=1e999", "too large"),
        ("accuracy>=90", "0.9 for 90%"),
        ("accuracy>=90%", "0.9 for 90%"),
        ("ece<=0.03,nll<=1", "its own --require"),
        ("nll<=basline", 'Did you mean "baseline"?'),
        ("nll<=baseline", "Add --baseline"),
        ("mce<=baseline", "no paired interval"),
    ],
)
def test_a_bad_gate_is_refused_before_the_model_is_opened(ictool, gate, advice):
    assert advice in ictool("evaluate", "absent.pt", "--data", "absent.npz", "--require", gate).refusal


def test_any_text_is_a_gate_or_a_clean_refusal():
    pieces = ["ece", "nll", "<", "=", ">", "baseline", "-", "+", "0.1", "e", "9", " ", "%", "\n", "٣", "."]
    generator, read = random.Random(0), 0
    for _ in range(20_000):
        text = generator.choice(["", "nll<="]) + "".join(generator.choices(pieces, k=generator.randrange(6)))
        try:
            gate = parse_gate(text)
        except InputError:
            continue
        assert math.isfinite(gate.bound)
        read += 1
    assert read > 100


def test_reading_a_gate_and_printing_an_error_load_no_torch():
    code = "import sys, ic_tool.metrics.gates, ictool_cli.render.console; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_metric_of_another_task_is_refused(ictool, data):
    assert "this model's task has no rmse" in ictool("evaluate", "model.pt", *data, "--require", "rmse<=1").refusal


@pytest.mark.parametrize(("model", "status", "word"), [("model.pt", 0, "passed"), ("bold.pt", 1, "failed")])
def test_a_number_gate_sets_the_exit_status(ictool, data, model, status, word):
    outcome = ictool("evaluate", model, *data, "--require", "ece<=0.06", "--json")
    assert (outcome.status, verdict(outcome)["status"], verdict(outcome)["within_noise"]) == (status, word, False)
    assert json.loads(outcome.stdout)["passed"] is (status == 0)


def test_a_threshold_within_noise_is_judged_on_the_point_unless_strict(ictool, data):
    accuracy = ictool("evaluate", "model.pt", *data, "--json").metrics["accuracy"]
    for offset, status in ((-0.002, 0), (0.002, 1)):
        command = ("evaluate", "model.pt", *data, "--require", f"accuracy>={accuracy + offset}")
        assert (outcome := ictool(*command)).status == status
        assert "within the noise of 3,000 rows" in outcome.stdout
        assert ictool(*command, "--strict").status == ictool(*command, "--fail-on-warning").status == 1


def test_a_threshold_under_the_noise_floor_says_so(ictool, data):
    assert "perfectly calibrated model" in ictool("evaluate", "model.pt", *data, "--require", "ece<=0.005").stdout


@pytest.mark.parametrize(("model", "baseline", "status"), [("model.pt", "bold.pt", 0), ("bold.pt", "model.pt", 1)])
def test_a_baseline_gate_follows_the_paired_interval(ictool, data, model, baseline, status):
    outcome = ictool("evaluate", model, "--baseline", baseline, *data, "--require", "nll<=baseline", "--strict")
    assert outcome.status == status


def test_an_undecided_gate_fails_only_when_strict(ictool, data):
    save_linear("near.pt", torch.eye(5) + 0.003 * torch.randn(5, 5))
    command = (
        "evaluate",
        "near.pt",
        "--baseline",
        "model.pt",
        *data,
        "--require",
        "accuracy>=baseline",
        "--json",
    )
    outcome = ictool(*command)
    assert (outcome.status, verdict(outcome)["status"]) == (0, "undecided")
    assert f"it would take about {verdict(outcome)['rows_needed']:,}" in verdict(outcome)["message"]
    assert ictool(*command, "--strict").status == 1


def test_the_rows_that_a_gate_asks_for_do_decide_it():
    rows = calibrated(Task.MULTICLASS, 500)
    other = with_outputs(rows, rows.outputs + 0.2 * torch.randn_like(rows.outputs))
    change = compare(rows, other).results[1].comparison.differences["nll"]
    gates = [parse_gate(f"nll<=baseline{change + 0.004:+}")]
    times = compare(rows, other, gates=gates).gates[0].rows_needed / 500

    def status(copies):
        repeated = torch.arange(500).repeat(copies)
        return compare(rows.take(repeated), other.take(repeated), gates=gates).gates[0].status

    assert (status(int(times / 2)), status(math.ceil(times))) == ("undecided", "passed")


@pytest.mark.parametrize("text", ["slope<=2", "slope>=0", "slope<=baseline+9", "slope>=baseline-9"])
def test_a_figure_that_is_not_a_number_never_passes(text):
    rows = calibrated(Task.REGRESSION, 50, outputs=1)
    report = compare(rows, with_outputs(rows, torch.ones(50, 1).double()), gates=[parse_gate(text)])
    assert (report.passed, report.gates[0].status) == (False, "failed")
    assert json.loads(report.to_json())["gates"][0]["value"] is None


def test_gates_judge_each_model_but_only_the_ensemble_of_them(ictool, data):
    command = ("evaluate", "model.pt", "bold.pt", *data, "--require", "ece<=0.1", "--json")
    each = json.loads(ictool(*command).stdout)["gates"]
    assert [(gate["model"], gate["status"]) for gate in each] == [("model.pt", "passed"), ("bold.pt", "failed")]
    assert [gate["model"] for gate in ictool(*command, "--ensemble").json["gates"]] == ["ensemble of 2"]


def test_gates_can_be_kept_in_the_settings_file(ictool, data):
    Path("ictool.yaml").write_text("model: bold.pt\ndata: rows.npz\nrequire:\n  - ece<=0.03\n  - accuracy>=0.5\n")
    outcome = ictool("evaluate")
    assert outcome.status == 1
    assert "Gates: 1 passed, 1 failed." in outcome.stdout


@pytest.mark.parametrize(("gate", "status"), [("nll<=baseline", 0), ("accuracy>=baseline", 0), ("nll<=0.01", 1)])
def test_calibrate_writes_a_model_only_if_its_gates_hold(ictool, data, gate, status):
    outcome = ictool("calibrate", "bold.pt", *data, "--mode", "T", "--require", gate, "--strict", "--report", "r.json")
    assert outcome.status == status
    assert len(list(Path().glob("bold.calibrated.*"))) == (0 if status else 2)
    assert json.loads(Path("r.json").read_text())["outputs"] == ([] if status else ["bold.calibrated.pt"])
