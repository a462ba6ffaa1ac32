from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ic_tool
from ic_tool.checkpoints.checkpoint import Checkpoint
from tests.command import save_identity, save_rows
from tests.networks import ARCH, Net, draw_rows, save_model, save_splits

DEMO = Path(__file__).parents[2] / "demo" / "poker.pt"
SHARED = (*ARCH, "--data", "spec.yaml", "--json")


@pytest.fixture
def net():
    net = Net().eval()
    save_splits(net, train=500, test=600)
    save_model(net, "model.pt", "state dict")
    return net


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_report_has_the_promised_fields(ictool, net):
    report = ictool("calibrate", "model.pt", *SHARED, "--mode", "O").json
    assert (report["schema_version"], report["command"], report["task"], report["rows"]) == (
        2,
        "calibrate",
        "multiclass",
        300,
    )
    assert [result["role"] for result in report["results"]] == ["original", "stage", "final"]
    assert (report["mode"], report["outputs"], report["gates"]) == ("O", ["model.calibrated.pt"], [])
    assert Path("model.calibrated.pt.ictool").exists()


def test_the_same_command_twice_writes_the_same_file(ictool, net):
    for name in ("first.pt", "second.pt"):
        assert ictool("calibrate", "model.pt", *SHARED, "-o", name, "--no-cache").status == 0
    assert Path("first.pt").read_bytes() == Path("second.pt").read_bytes() != Path("model.pt").read_bytes()


def test_test_rows_influence_nothing(ictool):
    net = Net().eval()
    save_splits(net, train=400, validation=300, test=300)
    save_model(net, "model.pt", "state dict")
    ictool("calibrate", "model.pt", *SHARED, "-o", "first.pt")
    save_rows("test.npz", torch.randn(77, 5), torch.arange(77) % 3)
    ictool("calibrate", "model.pt", *SHARED, "-o", "second.pt")
    assert Path("first.pt").read_bytes() == Path("second.pt").read_bytes()


def test_evaluate_leaves_out_the_rows_that_calibration_used(ictool, net):
    calibrated = ictool("calibrate", "model.pt", *SHARED).json
    both = ictool("evaluate", "model.pt", "model.calibrated.pt", *SHARED, "--seed", 5).json
    assert (both["rows"], both["in_sample"]) == (300, False)
    for ours, theirs in zip(both["results"], (calibrated["results"][0], calibrated["results"][-1]), strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-9)
    everything = ictool("evaluate", "model.calibrated.pt", *SHARED, "--all-rows").json
    assert (everything["rows"], everything["in_sample"]) == (600, True)


def test_used_rows_are_known_in_a_shuffled_and_longer_file(ictool, net):
    ictool("calibrate", "model.pt", *SHARED)
    x, y = (np.concatenate(pair) for pair in zip(np.load("test.npz").values(), draw_rows(net, 50), strict=True))
    order = np.random.default_rng(0).permutation(650)
    save_rows("more.npz", x[order], y[order])
    assert ictool("evaluate", "model.calibrated.pt", *ARCH, "--data", "more.npz", "--json").json["rows"] == 350


def test_calibrating_twice_gives_a_notice_and_reports_on_no_used_row(ictool, net):
    ictool("calibrate", "model.pt", *SHARED)
    again = ictool("calibrate", "model.calibrated.pt", *SHARED, "--seed", 1).json
    assert any("calibrated already" in note for note in again["notes"])
    assert 100 < again["rows"] < 200


def test_a_record_that_is_another_models_is_ignored(ictool, net):
    ictool("calibrate", "model.pt", *SHARED)
    Path("model.calibrated.pt").write_bytes(Path("model.pt").read_bytes())
    report = ictool("evaluate", "model.calibrated.pt", *SHARED).json
    assert report["rows"] == 600
    assert "is ignored" in report["warnings"][0]


def test_when_nothing_helps_the_output_is_an_unchanged_copy(ictool):
    save_identity("model.pt", 2)
    save_rows("rows.npz", [[np.log(3), 0]] * 400, [0, 0, 0, 1] * 100)
    report = ictool("calibrate", "model.pt", "--data", "rows.npz", "--accept", "inputs", "--json").json
    assert (report["verdict"], report["mode"], report["temperature"]) == ("unchanged", "none", 1)
    assert Path("model.calibrated.pt").read_bytes() == Path("model.pt").read_bytes()


def test_a_dry_run_and_a_failed_gate_write_no_model(ictool, net):
    before = files()
    assert ictool("calibrate", "model.pt", *SHARED, "--dry-run").json["outputs"] == []
    assert ictool("calibrate", "model.pt", *SHARED, "--require", "accuracy>=0.999").status == 1
    assert files() == before


def test_held_out_rows_that_duplicate_training_rows_stop_the_run(ictool, net):
    (train_x, train_y), (x, y) = np.load("train.npz").values(), np.load("test.npz").values()
    x[:60], y[:60] = train_x[:60], train_y[:60]
    save_rows("test.npz", x, y)
    warnings = ictool("calibrate", "model.pt", *SHARED).stopped["warnings"]
    assert any("60 of the 600 held-out rows duplicate training rows" in warning for warning in warnings)


def test_memorised_training_rows_are_not_all_run(ictool):
    y = torch.arange(8000) % 3
    save_identity("model.pt", 3)
    save_rows("train.npz", 14 * F.one_hot(y) + torch.randn(8000, 3), y)
    logits = 2 * torch.randn(2000, 3)
    save_rows("test.npz", 3 * logits, torch.multinomial(logits.softmax(1), 1)[:, 0])
    Path("spec.yaml").write_text("train: train.npz\ntest: test.npz\n")
    command = ("calibrate", "model.pt", "--data", "spec.yaml", "--mode", "O", "--dry-run", "--json")
    skipped, forced = ictool(*command).json, ictool(*command, "--use-training-rows").json
    assert "memorised" in skipped["notes"][-1]
    assert "memorised" not in forced["notes"][-1]
    assert skipped["results"][-1]["metrics"]["nll"] == pytest.approx(forced["results"][-1]["metrics"]["nll"], rel=2e-3)


@pytest.mark.parametrize("existing", ["model.calibrated.pt", "model.calibrated.pt.ictool"])
def test_an_existing_output_is_replaced_only_by_force(ictool, net, existing):
    Path(existing).write_text("precious")
    assert "--force" in ictool("calibrate", "model.pt", *SHARED).refusal
    assert Path(existing).read_text() == "precious"
    assert ictool("calibrate", "model.pt", *SHARED, "--force").status == 0


@pytest.mark.parametrize("output", ["model.pt", "link.pt", "hard.pt", "test.npz", "spec.yaml", "net.py"])
def test_an_input_is_never_written_to(ictool, net, output):
    Path("link.pt").symlink_to("model.pt")
    Path("hard.pt").hardlink_to("model.pt")
    before = files()
    assert "never written to" in ictool("calibrate", "model.pt", *SHARED, "-o", output, "--force").refusal
    assert files() == before


@pytest.mark.parametrize(("fault", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt(), 130)])
def test_a_failure_while_writing_leaves_everything_as_it_was(ictool, net, monkeypatch, fault, status):
    def half_written(self, changes, destination):
        destination.write_bytes(b"half")
        raise fault

    Path("model.calibrated.pt").write_text("the last good one")
    before = files()
    monkeypatch.setattr(Checkpoint, "write", half_written)
    assert ictool("calibrate", "model.pt", *SHARED, "--force").status == status
    assert files() == before


def test_a_model_that_is_written_wrongly_is_not_kept(ictool, net, monkeypatch):
    write = Checkpoint.write
    monkeypatch.setattr(
        Checkpoint, "write", lambda self, changes, path: write(self, {**changes, "body.bias": torch.ones(12)}, path)
    )
    before = files()
    assert ictool("calibrate", "model.pt", *SHARED).status == 3
    assert files() == before


def test_data_of_another_width_is_refused(ictool, net):
    save_rows("wide.npz", torch.randn(20, 7), torch.arange(20) % 3)
    assert "does not run on rows of shape (7,)" in ictool("calibrate", "model.pt", *ARCH, "--data", "wide.npz").refusal


def test_a_row_that_overflows_the_model_is_named(ictool, net):
    x, y = draw_rows(net, 20)
    x[13] = 3e38
    save_rows("rows.npz", x, y)
    assert "rows.npz, row 13" in ictool("evaluate", "model.pt", *ARCH, "--data", "rows.npz").refusal


def test_the_python_functions_do_what_the_commands_do(ictool, net):
    settings = ic_tool.Settings(arch="net.py:Net", mode="A")
    report = ic_tool.calibrate("model.pt", "spec.yaml", settings, output="python.pt")
    ictool("calibrate", "model.pt", *SHARED, "--mode", "A")
    assert Path("python.pt").read_bytes() == Path("model.calibrated.pt").read_bytes()
    assert ic_tool.evaluate("python.pt", "spec.yaml", settings).results[0].metrics == report.results[-1].metrics
    with pytest.raises(ic_tool.InputError, match="exists already"):
        ic_tool.calibrate("model.pt", "spec.yaml", settings)


def test_on_the_demo_network_a_refit_beats_a_temperature_by_a_quarter(ictool):
    command = ("calibrate", DEMO, "--data", "poker", "--limit", 60_000, "--dry-run", "--json", "--mode")
    assert ictool(*command, "O").metrics["nll"] < 0.75 * ictool(*command, "T").metrics["nll"]


@pytest.mark.parametrize("kind", ["scripted", "traced"])
def test_torchscript_names_the_cause_of_a_misfit(ictool, net, kind):
    save_rows("narrow.npz", torch.randn(20, 4), torch.arange(20) % 3)
    refusal = ictool("evaluate", save_model(net, "copy.pt", kind), "--data", "narrow.npz").refusal
    assert "shapes cannot be multiplied" in refusal


def test_a_result_that_is_clearly_worse_stops_the_run(ictool, net):
    reckless = ("--mode", "O", "--solver", "sgd", "--epochs", 1, "--lr", 500, "--no-temperature")
    assert "worse than the original" in ictool("calibrate", "model.pt", *SHARED, *reckless).stopped["warnings"][-1]


def test_inputs_on_another_scale_stop_the_run(ictool, net):
    x, y = draw_rows(net, 300)
    save_rows("raw.npz", 100 * x, y)
    warnings = ictool("calibrate", "model.pt", *ARCH, "--data", "raw.npz", "--json").stopped["warnings"]
    assert any("an even guess" in warning for warning in warnings)


def test_one_class_a_row_under_a_sigmoid_is_said_to_be_multilabel(ictool, net):
    torch.jit.script(torch.nn.Sequential(net, torch.nn.Sigmoid())).save("sigmoid.pt")
    report = ictool("evaluate", "sigmoid.pt", *SHARED).json
    assert report["task"] == "multilabel"
    assert "not top-1" in report["warnings"][0]


def test_a_regression_that_ends_in_a_sigmoid_is_scored_on_its_outputs(ictool):
    model = torch.nn.Sequential(torch.nn.Linear(5, 1), torch.nn.Sigmoid())
    x = torch.randn(100, 5)
    torch.jit.script(model).save("model.pt")
    save_rows("rows.npz", x, model(x).detach() + 0.01)
    shared = ("model.pt", "--data", "rows.npz", "--task", "regression", "--json")
    assert ictool("evaluate", *shared).metrics["rmse"] == pytest.approx(0.01, abs=1e-6)
    assert "pass through a sigmoid" in ictool("calibrate", *shared).refusal


def test_an_output_name_that_promises_another_format_is_refused(ictool, net):
    assert "converts nothing" in ictool("calibrate", "model.pt", *SHARED, "-o", "model.safetensors").refusal
