import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import ic_tool
from ictool_cli.main import app
from tests.networks import Net, save_model, save_splits

ROOT = Path(__file__).parents[2]


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables}, check=True)


@pytest.mark.parametrize("arguments", [["--help"], ["calibrate", "--help"], ["--version"]])
def test_help_imports_no_torch(arguments):
    run = python("-X", "importtime", "-m", "ictool_cli", *arguments)
    assert "ictool" in run.stdout
    assert not re.search(r"\|\s+(torch|numpy)$", run.stderr, re.MULTILINE)


def test_the_shell_completes_modes():
    variables = {"_ICTOOL_COMPLETE": "complete_bash", "COMP_WORDS": "ictool calibrate --mode ma", "COMP_CWORD": "3"}
    assert python("-m", "ictool_cli", **variables).stdout.split() == ["matrix"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["calibrate", "m.pt", "--data", "poker", "--mdoe", "O"], "--mode"),
        (["calibrate", "m.pt", "--data", "poker", "--mode", "vektor"], 'Did you mean "vector"'),
        (["calibrate", "m.pt", "--data", "poker", "--l2", "-1"], "at least 0"),
        (["calibrate", "m.pt", "--data", "poker", "--l2", "nan"], "--l2"),
        (["calibrate", "m.pt", "n.pt", "--data", "poker"], "--ensemble"),
        (["calibrate", "m.pt"], "--data"),
        (["evaluate", "--data", "poker"], "No model"),
        (["evaluate", "m.pt", "--data", "poker"], "m.pt"),
        (["evaluate", "m.pt", "--data", "poker", "--bins", "0"], "at least 1"),
        (["evaluate", "m.pt", "--data", "poker", "--mc-dropout", "0"], "1,2,5,25"),
        (["evaluate", "m.pt", "--data", "poker", "--device", "abacus"], "--device"),
        (["evaluate", "m.pt", "--data", "poker", "--max-memory", "lots"], "512MiB"),
        (["evaluate", "m.pt", "--data", "poker", "--arch-arg", "ten"], "KEY=VALUE"),
        (["evaluate", "m.pt", "--data", "poker", "--normalize", "1:0"], "above 0"),
        (["evaluate", "m.pt", "--data", "poker", "--resize", "big"], "224x160"),
        (["evalute"], "evaluate"),
    ],
)
def test_bad_usage_exits_2_with_a_remedy_and_one_json_object(ictool, arguments, hint):
    outcome = ictool(*arguments, "--json")
    assert hint in outcome.refusal
    assert json.loads(outcome.stdout).keys() == {"schema_version", "error"}


def test_every_flag_and_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    commands = typer.main.get_command(app).commands
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts if flag[:2] == "--"}
    assert {flag for flag in flags if not re.search(rf"{flag}\b(?!-)", manual)} == set()
    assert {f"--{field.name.replace('_', '-')}" for field in fields(ic_tool.Settings)} <= flags


def test_an_installed_wheel_calibrates_outside_the_checkout():
    for name in ("ic_tool", "cli"):
        shutil.copytree(ROOT / name, Path("source", name))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", "./source")
    shutil.rmtree("source")
    net = Net().eval()
    save_splits(net, test=400)
    save_model(net, "model.pt", "scripted")
    calibrate = ("site/bin/ictool", "calibrate", "model.pt", "--data", "spec.yaml", "--report", "report.html")
    python(*calibrate, PYTHONPATH="site")
    assert Path("model.calibrated.pt").exists()
    assert python("-c", "import ic_tool; print(ic_tool.__file__)", PYTHONPATH="site").stdout.startswith(str(Path.cwd()))
    shipped = {path.relative_to(ROOT) for path in (ROOT / "ic_tool").rglob("*.*") if path.suffix != ".pyc"}
    assert {path for path in shipped if not Path("site", path).exists()} == set()


@pytest.mark.parametrize("command", ["calibrate", "evaluate", "fold", "inspect", "train"])
def test_help_shows_no_python_types(ictool, command):
    assert not re.search(r"<(bool|str|int|list|Path|path)", ictool(command, "--help").stdout)
