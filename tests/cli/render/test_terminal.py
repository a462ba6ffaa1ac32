import io
import re
import sys
from pathlib import Path

import pytest
import torch
from rich.cells import cell_len

from ic_tool.core.choices import Task
from ic_tool.core.messages import Messages, note
from ic_tool.core.predictions import Predictions
from ic_tool.metrics.catalogue import METRICS
from ic_tool.metrics.numbers import figure_text
from ictool_cli.render import progress
from ictool_cli.render.console import print_error
from ictool_cli.render.reliability import print_reliability
from ictool_cli.render.report import print_report
from ictool_cli.render.table import print_facts
from ictool_cli.results import progress_for
from tests.command import save_identity
from tests.simulated import ROW_TASKS, calibrated, compare, save_predictions, with_outputs

LONG_PATH = "experiments/a folder with spaces/" + "long-" * 14 + "model.pt"


@pytest.fixture(autouse=True)
def _no_colour_settings(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")


@pytest.mark.parametrize("task", ROW_TASKS)
@pytest.mark.parametrize("rows", [20, 30_000])
def test_the_table_is_plain_and_fits_80_columns_with_a_line_for_each_row(capsys, task, rows):
    before = calibrated(task, rows)
    report = compare(before, with_outputs(before, before.outputs * 1.1 + 0.1 * torch.randn_like(before.outputs)))
    print_report(report, verbose=False)
    printed = capsys.readouterr().out
    table = printed.split("\n\n")[1].splitlines()
    assert "\x1b" not in printed
    assert max(map(cell_len, table)) <= 80
    assert [line.split()[0] for line in table[2:]] == ["before", "after", "95%", "change", "95%"]


def test_calibrate_shows_the_figures_and_ends_with_the_verdict(ictool):
    command = ("calibrate", "bold.pt", *save_predictions(calibrated(Task.MULTICLASS, 1000)), "--force")
    report, printed = ictool(*command, "--json").json, ictool(*command).stdout
    for name, result in zip(("before", "after"), report["results"], strict=True):
        figures = result["metrics"]
        row = rf"{name} +{figures['nll']:.4f} +{figures['accuracy']:.2%} +{figures['ece']:.4f}"
        assert re.search(row, printed)
    assert re.fullmatch(r"Method: T \(temperature [12]\.\d+\)\.", printed.splitlines()[-2])
    assert re.fullmatch(
        r"Improved: loss from \S+ to \S+ on 500 test rows; wrote bold.calibrated.pt.", report["conclusion"]
    )
    assert printed.splitlines()[-1] == report["conclusion"]
    assert "Candidates" not in printed
    verbose = ictool(*command, "-v").stdout
    assert all(candidate["verdict"] in verbose for candidate in report["candidates"])


def test_a_terminal_gets_colour_unless_no_color_is_set(ictool, terminal, monkeypatch):
    command = ("evaluate", "bold.pt", *save_predictions(calibrated(Task.BINARY, 50)), "--require", "ece<=0.001")
    assert "\x1b[" in ictool(*command).stdout
    monkeypatch.setenv("NO_COLOR", "1")
    outcome = ictool(*command)
    assert "\x1b" not in outcome.stdout + outcome.stderr


def test_paths_and_commands_are_never_broken(ictool, terminal, capsys):
    data = save_predictions(calibrated(Task.BINARY, 50))
    Path(LONG_PATH).parent.mkdir(parents=True)
    assert LONG_PATH in ictool("evaluate", save_identity(LONG_PATH, 1), *data).stdout
    print_error(f"{LONG_PATH}: is empty.")
    print_facts([("Next", f"ictool calibrate '{LONG_PATH}' --data rows.npz")])
    printed = capsys.readouterr()
    assert LONG_PATH in printed.err
    assert f"ictool calibrate '{LONG_PATH}' --data rows.npz" in printed.out


def test_markup_and_control_characters_do_nothing(capsys):
    print_error("[red]:smile:\x1b[2J\r")
    assert capsys.readouterr().err == "Error: [red]:smile:\\x1b[2J\\r\n"


def test_the_diagram_shows_an_over_confident_bin_even_in_ascii(monkeypatch):
    logits = torch.tensor([[4.0, 1.0, -20]] * 100).double()
    rows = Predictions(Task.MULTICLASS, logits, torch.arange(100) % 2)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    print_reliability(compare(rows, rows, messages=Messages([note("猫")])))
    printed = sys.stdout.buffer.getvalue().decode()
    bar = re.search(r"0\.9-1\.0 +100 +95\.3% +50\.0% +(#+)(\.+)\|", printed)
    assert len(bar[1]) / len(bar[1] + bar[2]) == pytest.approx(0.5 / 0.953, abs=0.03)
    assert max(len(line) for line in printed.splitlines() if not line.endswith(".")) <= 80


def work(quiet=False):
    bars = progress_for(quiet)
    with bars("Reading [red]", 10) as advance, bars("Fitting", None) as inner:
        advance(4)
        inner(1)


def test_a_terminal_gets_bars_on_standard_error_unless_quiet(terminal, capsys):
    work(quiet=True)
    assert capsys.readouterr() == ("", "")
    work()
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "Reading [red]" in printed.err
    assert "\x1b[?25h" in printed.err  # the cursor is shown again


def test_a_log_gets_lines_only_on_long_work(capsys, monkeypatch):
    work()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    work()
    assert capsys.readouterr().err == "Reading [red]: 4 of 10\nFitting: 1\n"


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("accuracy", 0.9173, "91.73%"),
        ("rmse", 67012.3, "67,012"),
        ("rmse", 0.00123456, "0.001235"),
        ("rmse", 3e-12, "3.00e-12"),
        ("nll", float("nan"), "n/a"),
        ("e_avg", -0.0, "0.0000"),
    ],
)
def test_figures_keep_their_leading_digits(name, value, text):
    assert figure_text(METRICS[name], value) == text
