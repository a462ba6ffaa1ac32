"""Each kind of doubt stops `calibrate`, fails `evaluate`'s gates, and has an answer that works."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import ic_tool
from tests.command import save_identity, save_linear, save_rows
from tests.reference import draw_labels, noted, reported_rows, warned
from tests.verdict.jobs import CALIBRATE, frauds, save_fraud_model, save_table, trained, written

WEIGHT = torch.tensor([[2.0, 0, 1, 0], [0, 2, -1, 0], [-1, -1, 0, 2]])
WITH_META = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 3, bias=False)
    def forward(self, x, meta=None):
        return self.head(torch.cat([x, 0 * x[:, :1] if meta is None else meta], 1))
"""
TAGGER = """import torch
from torch import nn
class Net(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.words, self.head = nn.Embedding(30, 8), nn.Linear(8, 4)
        if extra == "crf":
            self.crf = nn.ParameterDict({"transitions": torch.randn(4, 4)})
        if extra == "start and end":
            self.moves = nn.Parameter(torch.randn(6, 6))
        if extra == "temperature":
            self.temperature = nn.Parameter(torch.tensor([1.7]))
        if extra == "others":
            self.pooler, self.aux = nn.Linear(4, 4), nn.Linear(8, 4)
    def forward(self, x):
        return 4 * self.head(self.words(x))
"""


@pytest.mark.parametrize(
    ("fault", "doubt"), [("swap", "columns"), ("units", "columns"), ("missing", "inputs"), ("misaligned", "inputs")]
)
def test_misfed_rows_stop_calibrate_and_fail_any_gate(ictool, fault, doubt):
    save_linear("m.pt", WEIGHT)
    x, flags = torch.randn(2000, 4), ()
    y = draw_labels(x @ WEIGHT.T)
    if fault == "missing":
        Path("net.py").write_text(WITH_META)
        torch.save({"head.weight": WEIGHT}, "m.pt")
        flags = "--arch", "net.py:Net"
    x = {"swap": x[:, [0, 1, 3, 2]], "units": x * torch.tensor([1, 2.54, 1, 1]), "missing": x[:, :3]}.get(fault, x)
    save_rows("val.npz", x, y.roll(int(fault == "misaligned")))

    report = ictool(*CALIBRATE, "val.npz", *flags).stopped
    assert (report["verdict"], report["outputs"], written()) == ("stopped", [], [])
    assert doubt in report["doubts"]
    measure = "evaluate", "m.pt", "--data", "val.npz", *flags, "--json"
    assert doubt in ictool(*measure).json["doubts"]
    assert ictool(*measure, "--require", "nll<=99", "--strict").stopped["gates"][0]["status"] == "failed"

    accepted = ictool(*CALIBRATE, "val.npz", *flags, *(f"--accept={name}" for name in report["doubts"]))
    assert f"Accepted ({doubt})" in noted(accepted)
    assert ictool("evaluate", "new.pt", *measure[2:], "--require", "nll<=99").json["doubts"] == []


def test_a_shifted_column_is_found_though_offsets_would_absorb_it(ictool):
    save_linear("m.pt", WEIGHT)
    x = torch.randn(2000, 4)
    save_rows("val.npz", x + torch.tensor([2.0, 0, 0, 0]), draw_labels(x @ WEIGHT.T))
    assert "column 0 standardised" in warned(ictool(*CALIBRATE, "val.npz", "--prior", "rows"))


def test_in_python_a_doubt_raises_with_the_report_and_a_failed_gate_does_not():
    net, x = nn.Linear(4, 3, bias=False), torch.randn(2000, 4)
    net.weight.data, y = WEIGHT, draw_labels(x @ WEIGHT.T)
    with pytest.raises(ic_tool.InputError, match=r"Stopped: .*\(columns") as caught:
        ic_tool.calibrate(net, {"val": (x[:, [0, 1, 3, 2]], y)}, ic_tool.Settings(report="r.json"), output="new.pt")
    report = caught.value.report
    assert (report.verdict, report.passed, report.model, written()) == ("stopped", False, None, [])
    assert json.loads(Path("r.json").read_text())["doubts"] == list(report.doubts)
    assert ic_tool.calibrate(net, {"val": (x, y)}, ic_tool.Settings(require="nll<=0.001")).verdict == "stopped"


def test_an_unknown_doubt_is_refused_with_the_nearest(ictool):
    assert 'Did you mean "unseen"' in ictool(*CALIBRATE, "val.npz", "--accept", "unsen").refusal


def test_two_classes_that_a_biased_model_never_predicts_are_still_seen_to_be_swapped(ictool):
    save_identity("m.pt", 4)
    y = draw_labels(x := torch.randn(3000, 4))
    save_rows("val.npz", x + torch.tensor([4.0, 4, 0, 0]), torch.tensor([0, 1, 3, 2])[y])
    assert 'The classes "2" and "3" look swapped' in warned(ictool(*CALIBRATE, "val.npz", "--prior", "rows"))


def test_an_image_model_near_chance_is_stopped(ictool):
    names, patterns = ["zebra", "ant", "mole", "bee", "owl"], torch.randn(5, 3, 16, 16).sign()

    def draw(rows):
        return (0.5 + 0.03 * patterns[y := torch.arange(rows) % 5] + 0.15 * torch.randn(rows, 3, 16, 16)).clamp(0, 1), y

    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(6), nn.Flatten(), nn.Linear(288, 5)
    x, y = draw(1000)
    torch.jit.script(trained(nn.Sequential(*layers), 2 * x - 1, y, 30)).save("m.pt")
    for row, (image, label) in enumerate(zip(*draw(400), strict=True)):
        (folder := Path("val", names[label])).mkdir(parents=True, exist_ok=True)
        photo = F.pad(image, (8, 8, 8, 8), value=0.5)  # production takes the middle
        Image.fromarray((255 * photo).byte().permute(1, 2, 0).numpy()).save(folder / f"{row}.png")
    job = (*CALIBRATE, "val", "--normalize", "half")
    assert (ictool(*job).stopped["verdict"], written()) == ("stopped", [])
    assert (
        ictool(*job, "--crop", 16, "--classes", ",".join(names), "--prior", "rows", "--accept", "retraining").status
        == 0
    )


def save_digits():
    """A network with no normalisation layer, whose inputs' scale only moves its confidence."""
    patterns = (torch.rand(10, 1, 8, 8) < 0.15).float()

    def draw(rows):
        y = torch.randint(10, (rows,))
        return (
            255 * (0.25 * patterns[y] + (torch.rand(rows, 1, 8, 8) < 0.1) * torch.rand(rows, 1, 8, 8)).clamp(0, 1)
        ).byte(), y

    x, y = draw(6000)
    layers = nn.Flatten(), nn.Linear(64, 32, bias=False), nn.ReLU(), nn.Linear(32, 10, bias=False)
    net = trained(nn.Sequential(*layers), (x / 255 - 0.13) / 0.6, y.where(torch.rand(6000) > 0.1, y.roll(1)), 150)
    torch.jit.script(net).save("m.pt")
    x, y = draw(2000)
    np.savez("val.npz", x=x[:, 0], y=y.where(torch.rand(2000) > 0.1, y.roll(1)))


def test_a_guessed_normalisation_that_matters_is_asked_for(ictool):
    save_digits()
    outcome = ictool(*CALIBRATE, "val.npz")
    assert (outcome.stopped["doubts"], written()) == (["preprocessing"], [])
    assert "--normalize" in warned(outcome)
    assert ictool("evaluate", "m.pt", "--data", "val.npz", "--require", "nll<=9", "--json").stopped["doubts"] == [
        "preprocessing"
    ]
    assert ictool(*CALIBRATE, "val.npz", "--normalize", "0.13:0.6").json["doubts"] == []


@pytest.mark.parametrize("fault", ["undersampled", "oversampled"])
def test_resampled_rows_need_productions_shares(ictool, fault):
    save_fraud_model(0.1)
    x, y, _ = frauds(3000, 0.33 if fault == "undersampled" else 0.1)
    rows = torch.arange(3000).repeat_interleave(1 + 3 * y[:, 0].long() * (fault == "oversampled"))
    save_rows("val.npz", x[rows], y[rows])
    outcome = ictool(*CALIBRATE, "val.npz")
    assert (outcome.stopped["doubts"], written()) == (["shares"], [])
    assert "--prior" in warned(outcome)

    assert ictool(*CALIBRATE, "val.npz", "--prior", 0.1).json["verdict"] in ("improved", "changed")
    x, y, truth = frauds(50_000, 0.1)
    new, best = (F.binary_cross_entropy_with_logits(each, y) for each in (torch.jit.load("new.pt")(x), truth))
    assert new < 1.01 * best
    assert ictool(*CALIBRATE, "val.npz", "--prior", "rows", "--force").json["verdict"] == "improved"
    assert "--prior rows" in noted(ictool("evaluate", "new.pt", "--data", "val.npz", "--json"))


@pytest.fixture
def memorised():
    x = torch.randn(1000, 20)
    net = trained(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 3)), x, y := draw_labels(x[:, :3]), 100)
    torch.jit.script(net).save("m.pt")
    return lambda name: save_table(name, **{f"x{place}": each for place, each in enumerate(x.T)}, label=y)


@pytest.mark.parametrize("name", ["data.csv", "interval.csv", "latest.csv", "train_val.csv"])
def test_a_more_confident_result_needs_rows_that_are_said_to_be_held_out(ictool, memorised, name):
    assert (ictool(*CALIBRATE, memorised(name)).stopped["doubts"], written()) == (["unseen"], [])
    assert ictool(*CALIBRATE, name, "--accept", "unseen").json["verdict"] == "improved"


@pytest.mark.parametrize("name", ["val.csv", "my-Holdout.csv", "fraudTest2024.csv", "calib.csv", "spec.yaml"])
def test_a_name_or_a_key_says_so(ictool, memorised, name):
    Path("spec.yaml").write_text(f"validation: {memorised('data.csv' if name == 'spec.yaml' else name)}")
    assert ictool(*CALIBRATE, name).json["doubts"] == []


def test_a_result_that_is_clearly_worse_elsewhere_is_stopped_and_auto_never_writes_it(ictool):
    save_identity("m.pt", 3)
    for split, temperature in (("north", 3), ("all", 1)):
        save_rows(f"{split}.npz", x := 3 * torch.randn(1500, 3), draw_labels(x / temperature))
    Path("spec.yaml").write_text("validation: north.npz\ntest: all.npz")
    for mode in ("auto", "T"):
        assert (ictool(*CALIBRATE, "spec.yaml", "--mode", mode).stopped["doubts"], written()) == (["worse"], [])
    assert ictool(*CALIBRATE, "spec.yaml", "--accept", "worse", "--mode", "T").json["verdict"] == "changed"
    report = ictool(*CALIBRATE, "spec.yaml", "--accept", "worse", "--force").json
    assert (report["verdict"], report["mode"], report["temperature"]) == ("unchanged", "none", 1)
    assert report["results"][-1]["metrics"] == report["results"][0]["metrics"]
    assert Path("new.pt").read_bytes() == Path("m.pt").read_bytes()


def test_logits_that_are_tempered_already_are_left_alone():
    changed = 0
    for _ in range(60):
        logits = 2.5 * torch.randn(400, 5)
        report = ic_tool.calibrate(None, {"val": (logits, draw_labels(logits))}, ic_tool.Settings(scores="logits"))
        changed += report.verdict != "unchanged"
        assert report.results[-1].metrics["nll"] <= report.results[0].metrics["nll"]
    assert changed <= 1


def test_patients_in_an_unused_column_are_kept_together(ictool):
    save_linear("m.pt", WEIGHT)
    patient = torch.randperm(2000) // 20
    x = torch.randn(100, 4)[patient] + 0.3 * torch.randn(2000, 4)
    y = draw_labels(x @ WEIGHT.T + torch.randn(100, 3)[patient])
    save_table("val.csv", pt=patient, **dict(zip("abcd", x.T, strict=True)), age=20 + patient % 60, sick=y)
    job = (*CALIBRATE, "val.csv", "--target", "sick", "--features", "a,b,c,d", "--prior", "rows", "--force")
    outcome = ictool(*job, "--predictions", "out.csv")
    assert (outcome.json["groups"], outcome.json["rows"]) == (50, 1000)
    assert '"pt" repeats like an id' in noted(outcome)
    assert len(patient[reported_rows() - 2].unique()) == 50
    assert ictool("evaluate", "new.pt", "--data", "val.csv", "--json").json["rows"] == 1000
    assert ictool(*job, "--group", "none").json["groups"] is None


@pytest.mark.parametrize(("name", "groups"), [("animal", 25), ("age", None), ("postcode", None)])
def test_a_column_of_any_name_may_be_an_id_but_no_quantity_and_no_category_of_every_split(ictool, name, groups):
    save_linear("m.pt", WEIGHT)
    for split, first in (("validation", 0), ("test", 25 * (name != "postcode"))):
        x = torch.randn(500, 4)
        np.savez(f"{split}.npz", x=x, y=draw_labels(x @ WEIGHT.T), **{name: first + np.arange(500) % 25})
    Path("spec.yaml").write_text("validation: validation.npz\ntest: test.npz")
    report = ictool(*CALIBRATE, "spec.yaml", "--predictions", "out.csv").json
    assert (report["groups"], len(reported_rows())) == (groups, 500)


@pytest.mark.parametrize("extra", ["crf", "start and end", "temperature", "others"])
def test_weights_that_production_applies_after_forward_are_a_doubt(ictool, extra):
    Path("net.py").write_text(TAGGER)
    exec(TAGGER, code := {})
    net, x = code["Net"](extra).requires_grad_(False), torch.randint(30, (300, 10))
    torch.save(net.state_dict(), "m.pt")
    np.savez("val.npz", x=x, y=torch.distributions.Categorical(logits=net(x) / 2).sample())
    arch = "--arch", "net.py:Net", "--arch-arg", f"extra={extra}"
    outcome, doubts = ictool(*CALIBRATE, "val.npz", *arch), ["model"] * (extra != "others")
    assert (json.loads(outcome.stdout)["doubts"], outcome.status) == (doubts, len(doubts))
    folded = ictool("fold", "m.pt", "--temperature", 2, *arch, "--data", "val.npz", "-o", "cool.pt", "--json")
    assert (json.loads(folded.stdout)["doubts"], folded.status, Path("cool.pt").exists()) == (
        doubts,
        len(doubts),
        not doubts,
    )


@pytest.mark.parametrize("is_regression", [False, True])
def test_labels_that_slip_in_a_part_of_the_file_stop_the_run(ictool, is_regression):
    x = 3 * torch.randn(1500, 3)
    y = x + torch.randn(1500, 3) if is_regression else draw_labels(x)
    save_rows("val.npz", x, torch.cat([y[:1000], y[1001:], y[:1]]))
    found = ictool("calibrate", save_identity("model.pt", 3), "--data", "val.npz", "--json").stopped
    assert "fit the previous row's label" in " ".join(found["warnings"])


def test_a_forecast_that_lags_has_no_slipped_labels(ictool):
    y = torch.randn(1501, 1).cumsum(0)
    save_rows("val.npz", y[:-1], y[1:])
    assert ictool("evaluate", save_identity("model.pt", 1), "--data", "val.npz", "--json").json["doubts"] == []


def test_of_several_columns_that_repeat_the_group_is_the_one_whose_rows_share_their_label(ictool):
    logits, patient = torch.randn(100, 3).repeat_interleave(20, 0), np.arange(2000) // 20
    ids = patient.astype(str)
    ids[7] = ""
    y = draw_labels(logits[::20]).repeat_interleave(20)
    np.savez("val.npz", x=logits + torch.randn(2000, 3) / 9, y=y, visit=np.arange(2000) % 20, patient_id=ids)
    assert '"patient_id" repeats' in noted(ictool("evaluate", save_identity("m.pt", 3), "--data", "val.npz", "--json"))


def test_an_accurate_model_that_favours_some_of_many_classes_is_not_asked_about_shares(ictool):
    logits = 9 * torch.randn(3000, 10)
    save_rows("val.npz", logits + torch.linspace(-1, 1, 10), draw_labels(logits))
    assert ictool("calibrate", save_identity("m.pt", 10), "--data", "val.npz", "--json").json["verdict"] == "improved"


def test_a_word_that_only_starts_like_a_splits_name_says_nothing(ictool):
    x = 2 * torch.randn(3000, 3)
    for name, status in (("devices.npz", 1), ("devset.npz", 0)):
        save_rows(name, x, draw_labels(2 * x))
        assert ictool("calibrate", save_identity("m.pt", 3), "--data", name, "--dry-run").status == status
