"""Slices with their verdicts, `each:` gates, drift, and the reviewer's report."""

import hashlib
import html
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import binomtest, ks_2samp
from sklearn.metrics import confusion_matrix

from benchmarks.segments import month, sliced_job
from tests.command import save_identity
from tests.decisions.jobs import columns_of, drawn, probabilities, write_csv

GATE = "each:observed_expected<=1.25"


def fraud(seed=0, rows=12_000, shift=0.0):
    """The model is right, except that the east has three times the odds."""
    chance = np.random.default_rng(seed)
    region = chance.choice(["north", "south", "east"], rows, p=[0.5, 0.4, 0.1])
    x = chance.normal(shift - 3, 1, rows).round(3)
    return {
        "x0": x,
        "region": region,
        "sex": chance.choice(["f", "m"], rows),
        "month": chance.choice(["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024"], rows),
        "label": (chance.random(rows) < expit(x + np.log(3) * (region == "east"))).astype(int),
    }


@pytest.fixture
def job():
    return save_identity("model.pt", 1), "--data", write_csv("test.csv", fraud()), "--features", "x0"


def test_slices_repeat_and_cross_with_the_worst_calibrated_first(ictool, job):
    report, rows = ictool("evaluate", *job, "--by", "region", "--by", "region,sex", "--json").json, fraud()
    assert [each["by"] for each in report["slices"]] == ["region"] * 3 + ["region,sex"] * 6
    east, inside = report["slices"][0], rows["region"] == "east"
    assert (east["name"], east["verdict"]) == ("east", "too low")
    assert (east["predicted"], east["observed"]) == pytest.approx(
        (expit(rows["x0"][inside]).mean(), rows["label"][inside].mean())
    )
    wilson = binomtest(int(rows["label"][inside].sum()), int(inside.sum())).proportion_ci(method="wilson")
    assert east["interval"] == pytest.approx(list(wilson), abs=1e-3)
    assert {each["name"] for each in report["slices"][3:5]} == {"east, f", "east, m"}
    assert {each["verdict"] for each in report["slices"] if "east" not in each["name"]} == {"no clear gap"}
    assert re.search(r'But in region(,sex)? "east.*" it is too low', report["conclusion"])


def test_dates_stay_in_order_and_get_a_plot(ictool, job):
    report = ictool("evaluate", *job, "--by", "month", "--by", "region", "--report", "r.html", "--json").json
    assert [each["name"] for each in report["slices"][:4]] == ["Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024"]
    pictures = re.findall(r'<img alt="([^"]*)"', Path("r.html").read_text("utf-8"))
    assert {"Predicted and observed by month", "Diagram of region east", "Diagram of month Jan 2024"} <= set(pictures)


def test_slices_by_the_label_get_no_verdict(ictool, job):
    for by in ("class", "label", "sex,label"):
        assert {each["verdict"] for each in ictool("evaluate", *job, "--by", by, "--json").json["slices"]} == {None}
    assert (
        "not the label"
        in ictool("evaluate", *job, "--by", "class", "--require", GATE, "--json").stopped["gates"][0]["message"]
    )
    assert ictool("evaluate", *job, "--by", "class", "--require", "each:accuracy>=0.5").status == 1


def test_an_each_gate_names_the_slice_that_misses_it(ictool, job):
    assert ictool("evaluate", *job, "--require", GATE.removeprefix("each:")).status == 0
    (gate,) = ictool("evaluate", *job, "--by", "region", "--require", GATE, "--json").stopped["gates"]
    assert (gate["status"], gate["message"][:17]) == ("failed", 'In region "east",')
    assert ictool("evaluate", *job, "--by", "sex", "--require", GATE).status == 0
    assert ictool("evaluate", *job, "--by", "sex", "--require", GATE, "--strict").status == 1
    assert ictool("calibrate", *job, "--by", "region", "--require", GATE, "--json").stopped["verdict"] == "stopped"
    assert ictool("calibrate", *job, "--by", "sex", "--require", "each:nll<=baseline+0.01").status == 0
    assert "Add --by" in ictool("evaluate", *job, "--require", GATE).refusal
    assert "no interval" in ictool("evaluate", *job, "--by", "sex", "--require", "each:mce<=0.1").refusal


def test_sound_slices_pass_and_one_at_twice_its_rate_fails():
    statuses = [[sliced_job(seed, spoilt=each).gates[0].status for seed in range(6)] for each in (False, True)]
    assert statuses[0].count("failed") == 0
    assert statuses[1].count("failed") >= 4


def test_a_regressions_slices_compare_means(ictool):
    chance = np.random.default_rng(0)
    x, shop = chance.normal(10, 3, 2000), chance.choice(["a", "b"], 2000)
    y = x + chance.normal(size=2000) + (shop == "b")
    flags = "--data", write_csv("test.csv", {"x0": x, "shop": shop, "y": y}), "--features", "x0", "--by", "shop"
    worst, other = ictool("evaluate", save_identity("model.pt", 1), *flags, "--json").json["slices"]
    assert (worst["name"], worst["verdict"], other["verdict"]) == ("b", "too low", "no clear gap")
    assert (worst["predicted"], worst["observed"]) == pytest.approx((x[shop == "b"].mean(), y[shop == "b"].mean()))
    assert worst["interval"][0] < worst["observed"] < worst["interval"][1]


def test_by_comes_from_a_variable_with_a_space_and_from_a_list(ictool, monkeypatch):
    rows = fraud(rows=500)
    rows["sales region"] = rows.pop("region")
    job = save_identity("model.pt", 1), "--data", write_csv("test.csv", rows), "--features", "x0", "--json"
    Path("ictool.yaml").write_text("by: [sex, month]")
    assert ictool("evaluate", *job).json["sliced_by"] == "sex; month"
    monkeypatch.setenv("ICTOOL_BY", "sales region")
    monkeypatch.setenv("ICTOOL_REPORT", "a.md:b.json")
    assert ictool("evaluate", *job).json["sliced_by"] == "sales region"
    assert sorted(each.name for each in Path().glob("[ab].*")) == ["a.md", "b.json"]


def today(ictool, labelled, x, *flags):
    write_csv("test.csv", {**columns_of(labelled[0]), "label": labelled[1]})
    write_csv("today.csv", columns_of(x))
    return ictool("evaluate", save_identity("model.pt", 3), "--data", "test.csv", "--unlabeled", "today.csv", *flags)


def test_a_quiet_day_gets_an_expectation_only_from_a_calibrated_model(ictool):
    (x, y), (new, truth) = drawn(4000, 3, 0), drawn(4000, 3, 1)
    report = today(ictool, (x / 2, y), new / 2, "--json").json
    assert (report["drift"]["differs"], report["drift"]["caveat"], report["doubts"]) == (False, None, [])
    assert report["drift"]["expected"] == pytest.approx(probabilities("model.pt", new / 2).max(1).mean())
    assert report["drift"]["expected"] == pytest.approx((new.argmax(1) == truth).mean(), abs=0.02)
    assert "Do not rely on that: on the labelled rows it is over-confident" in " ".join(
        today(ictool, (x, y), new).stdout.split()
    )


def test_drift_names_the_column_that_moved_and_fails_a_gate(ictool):
    (x, y), new = drawn(4000, 3, 0), drawn(4000, 3, 1)[0] / 2 + [0, 2, 0]
    report = today(ictool, (x / 2, y), new, "--json", "--require", "ece<=0.5").stopped
    (moved,) = report["drift"]["columns"]
    assert (moved["name"], report["doubts"]) == ("x1", ["drift"])
    assert (moved["distance"], moved["unlabeled"]) == pytest.approx(
        (ks_2samp(x[:, 1] / 2, new[:, 1])[0], new[:, 1].mean())
    )
    assert report["drift"]["caveat"]


def test_quiet_months_raise_no_alarm_even_with_customers_who_repeat():
    assert not any(month(seed, 0).differs for seed in range(12))
    assert all(month(seed, 0.5).columns[0].name == "x[:, 0]" for seed in range(4))


def table_in(page, title):
    rows = re.search(rf'aria-label="{re.escape(title)}".*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1].split("</tr>")[:-1]
    return [[html.unescape(cell) for cell in re.findall(r"<t[hd][^>]*>([^<]*)", row)] for row in rows]


def test_the_reviewers_report_holds_confusions_recalls_worst_rows_counts_and_hashes(ictool):
    x, y = drawn(1000, 3, 1)
    x[:, 0] += 4
    ids = [f"<b>{each}</b>" for each in range(1000)]
    write_csv("test.csv", {"id": ids, **columns_of(x), "label": y})
    write_csv(
        "val.csv", {"id": range(2000), **columns_of(drawn(2000, 3, 0)[0] + [4, 0, 0]), "label": drawn(2000, 3, 0)[1]}
    )
    Path("spec.yaml").write_text("{validation: val.csv, test: test.csv, table: {features: [x0, x1, x2]}}")
    flags = "--data", "spec.yaml", "--decide", "error=0.05", "--prior", "rows", "--report", "r.html"
    assert ictool("calibrate", save_identity("model.pt", 3), *flags).status == 0
    page, after = Path("r.html").read_text("utf-8"), probabilities("model.calibrated.pt", x)
    matrices = [confusion_matrix(y, each.argmax(1)) for each in (x, after)]
    for name, matrix in zip(("before", "after"), matrices, strict=True):
        assert [list(map(int, row[1:])) for row in table_in(page, f"Confusion matrix: {name}")] == matrix.tolist()
    before, now = (each[0, 0] / each[0].sum() for each in matrices)
    assert table_in(page, "Each class&#39;s recall")[0] == [
        *("0", str(matrices[0][0].sum()), f"{before:.1%}", f"{now:.1%}", f"{100 * (now - before):+.1f} points")
    ]
    worst = int(after[np.arange(1000), y].argmin())
    assert table_in(page, "The worst rows")[0][0] == f"id {ids[worst]} (test.csv, line {worst + 2})"
    assert [row[1] for row in table_in(page, "The rows")] == ["1,000"] * 3
    assert all(
        hashlib.sha256(Path(each).read_bytes()).hexdigest() in page for each in ("test.csv", "model.calibrated.pt")
    )
    assert "Error against the share answered" in page
    assert "<b>" not in page


def test_a_report_shows_inputs_only_when_asked_for_examples(ictool):
    x = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), dtype=np.uint8)
    np.savez("test.npz", x=x, y=np.arange(60) % 2)
    torch.jit.script(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 4), torch.nn.Flatten(), torch.nn.Linear(4, 2))).save(
        "m.pt"
    )
    for count in (0, 3):
        ictool(
            "evaluate", "m.pt", "--data", "test.npz", "--normalize", "none", "--report", "r.html", "--examples", count
        )
        assert Path("r.html").read_text("utf-8").count("data:image/png") == count
