"""--group and --time."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import ic_tool
from tests.command import save_identity, save_linear
from tests.reference import draw_labels, noted, warned

WIDTH = 200


def patients(count, each=6):
    """The first three features tell the class. The others tell the patient, whose images share a class."""
    own = torch.randn(count, WIDTH)
    own[:, :3] *= 2
    y = draw_labels(own[:, :3])
    x = own.repeat_interleave(each, 0) + 0.2 * torch.randn(count * each, WIDTH)
    return x, y.repeat_interleave(each), torch.arange(count).repeat_interleave(each)


def save_patients(path="rows.npz", count=400, first=0):
    x, y, patient = patients(count)
    np.savez(path, x=x.numpy(), y=y.numpy(), patient_id=patient.numpy() + first)
    save_linear("model.pt", 2 * torch.eye(3, WIDTH))
    return "model.pt", "--data", path, "--json"


def save_table(times, path="rows.csv", name="day"):
    """Two logits, which grow over-confident from row to row."""
    logits = 2 * torch.randn(len(times), 2)
    labels, shown = draw_labels(logits), logits * torch.linspace(1, 4, len(times))[:, None]
    rows = [
        f'{a},{b},{label},"{time}"' for (a, b), label, time in zip(shown.tolist(), labels.tolist(), times, strict=True)
    ]
    Path(path).write_text("\n".join([f"a,b,label,{name}", *rows]))
    save_identity("model.pt", 2)
    return shown, labels


def days(count, spelling="%Y-%m-%d"):
    return [(date(2023, 12, 1) + timedelta(days=row // 2)).strftime(spelling) for row in range(count)]


def test_with_a_group_the_figures_hold_for_new_patients(ictool):
    job, (x, y, _) = save_patients(), patients(5000)

    leaky = ictool("calibrate", *job, "--group", "none", "--accept", "unseen,retraining", "-o", "leaky.pt")
    grouped = ictool("calibrate", *job, "--group", "patient_id")

    def on_new_patients(path):
        return F.cross_entropy(torch.jit.load(path)(x), y).item()

    assert on_new_patients("leaky.pt") > 2 * leaky.metrics["nll"]
    low, high = grouped.json["results"][-1]["intervals"]["nll"]
    assert low < on_new_patients("model.calibrated.pt") < high
    assert on_new_patients("model.calibrated.pt") < 0.8 * on_new_patients("leaky.pt")
    assert (grouped.json["warnings"], grouped.json["groups"], grouped.json["rows"]) == ([], 200, 1200)


def test_evaluate_takes_the_group_from_the_record_and_says_so_where_the_data_has_none(ictool):
    calibrated = ictool("calibrate", *save_patients(), "--group", "patient_id")
    x, y, _ = patients(50)
    np.savez("plain.npz", x=x.numpy(), y=y.numpy())

    again = ictool("evaluate", "model.calibrated.pt", "--data", "rows.npz", "--json")
    plain = ictool("evaluate", "model.calibrated.pt", "--data", "plain.npz", "--json")

    assert again.json["results"][0]["intervals"]["nll"] == pytest.approx(
        calibrated.json["results"][-1]["intervals"]["nll"]
    )
    assert "--group patient_id" in noted(again)
    assert 'has no "patient_id"' in warned(plain)


def test_a_group_of_equal_rows_tells_as_much_as_one_of_them(ictool):
    logits = 2 * torch.randn(300, 3)
    labels = draw_labels(logits)
    np.savez("once.npz", x=logits.numpy(), y=labels.numpy())
    jittered = logits.repeat(5, 1) + 1e-5 * torch.randn(1500, 3)
    np.savez("often.npz", x=jittered.numpy(), y=labels.repeat(5).numpy(), g=np.tile(np.arange(300), 5))

    once, often = (
        ictool("evaluate", "--scores", "logits", "--data", *data, "--json").json["results"][0]
        for data in (["once.npz"], ["often.npz", "--group", "g"])
    )

    for name in ("nll", "accuracy", "ece"):
        assert often["intervals"][name] == pytest.approx(once["intervals"][name], abs=0.01)
    assert often["noise_floor"]["mean"] == pytest.approx(once["noise_floor"]["mean"], rel=0.2)


def test_groups_on_both_sides_of_given_splits_are_named_and_left_out(ictool):
    for name, first in (("train", 0), ("validation", 90), ("test", 170)):
        save_patients(f"{name}.npz", 100, first)
    Path("spec.yaml").write_text("train: train.npz\nvalidation: validation.npz\ntest: test.npz\ngroup: patient_id")

    outcome = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--json")

    assert (outcome.stopped["groups"], outcome.stopped["doubts"]) == (80, ["leak"])
    assert "120 of the 600 test rows are in groups of the validation rows" in noted(outcome)
    assert "Left 60 training rows out of the fit" in noted(outcome)


def test_group_ids_are_read_as_people_type_them(ictool):
    spellings = ["P {}", "p {}", " P  {} "]
    save_table([spellings[row % 3].format(row // 6) for row in range(120)], name="Patient ID")
    save_table([["{}", "00{}", "{}.0"][row % 3].format(row // 6) for row in range(120)], "numbers.csv", "Patient ID")

    for table in ("rows.csv", "numbers.csv"):
        assert ictool("evaluate", "model.pt", "--data", table, "--group", "patient_id", "--json").json["groups"] == 20


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["a"] * 40, "one group says nothing"),
        ([*"abcd"] * 9 + ["a", "", "c", "d"], 'line 39: the group "g" is missing'),
    ],
)
@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_groups_that_cannot_serve_are_refused(ictool, command, ids, cause):
    save_table(ids, name="g")

    assert cause in ictool(command, "model.pt", "--data", "rows.csv", "--group", "g").refusal


def test_image_folders_take_their_groups_from_a_metadata_file(ictool):
    lines = ["file_name,patient"]
    for row in range(48):
        Path(name := f"images/{'ab'[row % 2]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(row).integers(256, size=(4, 4, 3), dtype=np.uint8)).save(
            f"{name}/{row}.png"
        )
        lines.append(f"{'ab'[row % 2]}/{row}.png,p{row // 4}")
    Path("images/metadata.csv").write_text("\n".join(lines))
    torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(48, 2))).save("model.pt")
    job = "evaluate", "model.pt", "--data", "images", "--normalize", "half", "--json"

    assert ictool(*job, "--group", "patient").json["groups"] == 12
    assert ictool(*job).json["groups"] == 12


def test_a_datasets_rows_may_carry_their_group_and_weight():
    x, y, patient = patients(40)
    weight = torch.rand(len(x))
    rows = [
        {"x": a, "label": b, "patient": f"p{c}", "w": float(d)}
        for a, b, c, d in zip(x, y, patient, weight, strict=True)
    ]
    model = nn.Linear(WIDTH, 3)

    report = ic_tool.evaluate(model, rows, ic_tool.Settings(group="patient", sample_weight="w"))

    losses = F.cross_entropy(model(x), y, reduction="none")
    assert report.groups == 40
    assert report.results[0].metrics["nll"] == pytest.approx((losses @ weight / weight.sum()).item(), rel=1e-5)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%d %B %Y", "%Y%m%d"]
)
def test_the_latest_rows_report_however_the_dates_are_spelt(ictool, spelling):
    logits, labels = save_table(days(400, spelling))
    header, *rows = Path("rows.csv").read_text().splitlines()
    Path("rows.csv").write_text("\n".join([header, *np.random.default_rng(0).permutation(rows)]))

    outcome = ictool("calibrate", "model.pt", "--data", "rows.csv", "--time", "day", "--json")

    assert outcome.json["rows"] == 200
    assert outcome.json["results"][0]["metrics"]["nll"] == pytest.approx(
        F.cross_entropy(logits[200:], labels[200:]).item()
    )
    assert "split by time" in noted(outcome)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([f"0{1 + row % 9}/0{1 + row // 9}/2024" for row in range(60)], "could have the day or the month first"),
        (["2024-01-01"] * 58 + ["2024-01-02"] * 2, '58 of 60 rows have the time "2024-01-01"'),
        ([*days(59), "soon"], 'line 61: the time "soon"'),
        (["13/01/2024", "01/13/2024"] * 30, "has the month first"),
    ],
)
def test_times_that_give_no_order_are_refused(ictool, times, cause):
    save_table(times)

    assert cause in ictool("calibrate", "model.pt", "--data", "rows.csv", "--time", "day").refusal


def test_given_splits_may_not_share_a_time(ictool):
    save_table(days(100)[:51], "validation.csv")
    save_table(days(100)[51:], "test.csv")
    Path("spec.yaml").write_text("validation: validation.csv\ntest: test.csv\ntime: day")

    assert '"2023-12-26", is not before' in ictool("calibrate", "model.pt", "--data", "spec.yaml").refusal


@pytest.mark.parametrize("spelling", ["%d%m%Y", "%d.%m"])
def test_dates_that_pass_for_numbers_are_not_sorted_by_their_days(ictool, spelling):
    days = (date(2024, 1, 1) + timedelta(days=day) for day in range(100))
    Path("rows.csv").write_text("score,day,label\n" + "".join(f"0.3,{day:{spelling}},{day.day % 2}\n" for day in days))
    refusal = ictool("calibrate", "--scores", "probabilities", "--data", "rows.csv", "--time", "day").refusal
    assert "looks like a date that does not start with its year" in refusal
