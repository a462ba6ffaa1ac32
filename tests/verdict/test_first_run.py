"""An ordinary table needs no YAML, and the output is short."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import ic_tool
from tests.command import save_identity, save_rows
from tests.reference import draw_labels, figures, loss_and_accuracy, noted
from tests.verdict.jobs import CALIBRATE, save_table

FLAGS = "--target", "Animal", "--features", 'b,"a, in cm",c', "--classes", "owl,ant,mole"


@pytest.fixture
def table():
    save_identity("m.pt", 3)
    y = draw_labels((x := 4 * torch.randn(600, 3)) / 2)
    save_table(
        "val.csv",
        id=range(600),
        **{'"a, in cm"': x[:, 1]},
        b=x[:, 0],
        c=x[:, 2],
        animal=np.array(["owl", "ant", "mole"])[y],
    )
    return x, y


def test_flags_stand_for_a_specs_keys_and_are_used_again(ictool, table):
    assert "--target COLUMN" in ictool(*CALIBRATE, "val.csv").refusal
    assert loss_and_accuracy(ictool("evaluate", "m.pt", "--data", "val.csv", *FLAGS, "--json")) == figures(*table)
    calibrated, again = (
        ictool(*CALIBRATE, "val.csv", *FLAGS),
        ictool("evaluate", "new.pt", "--data", "val.csv", "--json"),
    )
    assert again.metrics == pytest.approx(calibrated.metrics)
    assert "its --target, its --features, its --classes" in noted(again)


def test_they_outrank_the_spec_and_are_keys_of_the_settings_file_and_fields_of_settings(ictool, table):
    Path("spec.yaml").write_text("test: val.csv\nclasses: [ant, mole, owl]\ntable: {target: id, features: [c]}")
    Path("ictool.yaml").write_text('target: animal\nfeatures: [b, "a, in cm", c]\nclasses: owl,ant,mole')
    assert loss_and_accuracy(ictool("evaluate", "m.pt", "--data", "spec.yaml", "--json")) == figures(*table)
    settings = ic_tool.Settings(target="animal", features=["b", "a, in cm", "c"], classes=("owl", "ant", "mole"))
    metrics = ic_tool.evaluate("m.pt", "val.csv", settings).results[0].metrics
    assert (metrics["nll"], metrics["accuracy"]) == figures(*table)


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        ("val.csv", ("--target", "animl"), 'Did you mean "animal"'),
        ("val.csv", ("--target", "animal", "--features", "b,,c"), "has an empty name"),
        ("val.csv", ("--target", "animal", "--features", "b,b,c"), "listed twice"),
        ("val.csv", ("--target", "animal", "--features", "b,animal"), "apart from the target"),
        ("val.csv", ("--features", "b", "--text", "c"), "Give one of them"),
        ("val.csv", ("--target", "animal"), "--features"),
        ("val.npz", ("--target", "y"), "is no table"),
    ],
)
def test_a_slip_in_them_is_named(ictool, table, data, flags, cause):
    save_rows("val.npz", *table)
    assert cause in ictool(*CALIBRATE, data, *flags).refusal


def test_tables_show_before_and_after_and_the_stages_are_for_verbose_and_json(ictool, table):
    command = "calibrate", "m.pt", "--data", "val.csv", *FLAGS, "--mode", "vector", "--dry-run"

    def labels(*flags):
        lines = ictool(*command, *flags).stdout.split("\n\n")[1].splitlines()[2:]
        return [line.split("  ")[0] for line in lines if not line.startswith(" ")]

    assert labels("--report", "r.html") == ["before", "after"]
    assert re.findall(r'alt="Diagram of ([^"]*)', Path("r.html").read_text()) == ["before", "after"]
    assert labels("-v") == ["before", "vector", "after"]
    assert [each["name"] for each in ictool(*command, "--json").json["results"]] == ["m.pt", "vector", "vector + T"]


@pytest.mark.parametrize("command", ["calibrate", "evaluate", "reliability"])
def test_help_shows_the_flags_that_most_people_need_and_help_all_the_rest(ictool, command):
    short, whole = (ictool(command, flag).stdout for flag in ("--help", "--help-all"))
    assert len({*re.findall(r"^\W (--[a-z-]+)", short, re.MULTILINE)} - {"--help", "--help-all"}) <= 20
    assert len(short.splitlines()) <= 60
    assert ("--max-memory" in short, "--max-memory" in whole, "--help-all" in short) == (False, True, True)
