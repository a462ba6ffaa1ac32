from pathlib import Path

import numpy as np
import pytest
import torch

from ic_tool.core.choices import Task
from ic_tool.core.curves import Curve
from ic_tool.core.errors import InputError
from ic_tool.core.files import write_together
from ic_tool.pipeline.measure import Entry
from ic_tool.report.figures.kinds import draw
from ic_tool.report.figures.style import house_style
from ic_tool.report.writers import figure_output
from tests.simulated import build_report, calibrated, compare, labelling_for, save_predictions, with_outputs


def drawn(report, kind):
    with house_style():
        return draw(report, kind, Path("figure.png")).axes


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_the_same_run_writes_the_same_figure(ictool, suffix, start):
    data = save_predictions(calibrated(Task.MULTICLASS, 200))
    for name in ("first", "second"):
        assert ictool("reliability", "model.pt", *data, "-o", f"{name}.{suffix}").status == 0
    assert Path(f"first.{suffix}").read_bytes().startswith(start)
    assert Path(f"first.{suffix}").read_bytes() == Path(f"second.{suffix}").read_bytes()


def test_the_bars_add_up_to_the_ece():
    rows = calibrated(Task.MULTICLASS, 500)
    report = compare(rows, with_outputs(rows, 2 * rows.outputs))
    *_, diagram, histogram = drawn(report, "reliability")
    shares = {round(bar.get_x(), 1): bar.get_height() for bar in histogram.patches}
    gaps = sum(shares[round(bar.get_x(), 1)] * bar.get_height() for bar in diagram.patches[1::2])
    assert (diagram.get_title(), gaps) == ("after", pytest.approx(report.results[1].metrics["ece"]))


def test_regression_draws_predicted_against_actual():
    rows = calibrated(Task.REGRESSION, 100, outputs=1)
    points = drawn(compare(rows, rows), "reliability")[0].collections[0].get_offsets().tolist()
    assert sorted(points) == sorted(torch.cat([rows.outputs, rows.targets], dim=1).tolist())


def test_the_histogram_of_changes_holds_every_row():
    rows = calibrated(Task.MULTICLASS, 300)
    report = compare(rows, with_outputs(rows, rows.outputs / 2))
    bars = drawn(report, "changes")[0].patches
    assert sum(bar.get_height() for bar in bars if bar.get_x() < 0) == 300
    assert report.results[1].changes.mean == pytest.approx(report.results[1].comparison.differences["mean_confidence"])


def test_curves_get_a_panel_for_each_figure():
    rows = calibrated(Task.BINARY, 20)
    curves = [
        Curve(name, "passes", (1, 2, 5), {"ece": (0.3, 0.2, np.nan), "accuracy": (0.5, 0.6, 0.7)}) for name in "_b"
    ]
    panels = drawn(compare(rows, rows, curves=curves), "curves")
    assert [(axes.get_ylabel(), len(axes.lines)) for axes in panels] == [("ECE", 2), ("Accuracy", 2)]
    assert [text.get_text() for text in panels[0].get_legend().get_texts()] == ["_", "b"]


def test_learning_curves_mark_the_epoch_with_the_lowest_validation_loss():
    rows = calibrated(Task.BINARY, 20)
    losses = {"train": (0.9, 0.5, 0.1), "validation": (0.8, 0.6, 0.7)}
    curves = [Curve(name, "epoch", (1, 2, 3), {"nll": values}) for name, values in losses.items()]
    [axes] = drawn(build_report("train", [Entry("net", "model", rows)], labelling_for(rows), curves=curves), "curves")
    assert list(axes.lines[-1].get_xdata()) == [2, 2]
    assert axes.get_legend().get_texts()[-1].get_text() == "kept: epoch 2"


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("task", [Task.BINARY, Task.REGRESSION])
def test_one_row_and_a_name_that_looks_like_a_formula_still_draw(task):
    rows = calibrated(task, 1, outputs=1)
    report = build_report("reliability", [Entry("$\\frac$ 猫", "model", rows)], labelling_for(rows))
    write_together([figure_output(report, Path("figure.svg"))])
    assert "$\\frac$" in Path("figure.svg").read_text()
    for kind in ("curves", "changes"):
        with pytest.raises(InputError, match="this run has"):
            write_together([figure_output(report, Path("other.svg"), kind)])
