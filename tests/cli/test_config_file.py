from pathlib import Path

import pytest

from tests.networks import Net, save_model, save_splits

CONFIG = "version: 1\nmodel: model.pt\narch: net.py:Net\ndata: spec.yaml\nlimit: 30\n"


@pytest.fixture(autouse=True)
def _files():
    net = Net().eval()
    save_splits(net, test=400)
    save_model(net, "model.pt", "state dict")


def test_flags_outrank_variables_which_outrank_the_file(ictool, monkeypatch):
    Path("ictool.yaml").write_text(CONFIG)
    assert ictool("evaluate", "--json").json["rows"] == 30
    monkeypatch.setenv("ICTOOL_LIMIT", "20")
    assert ictool("evaluate", "--json").json["rows"] == 20
    assert ictool("evaluate", "--json", "--limit", 10).json["rows"] == 10


def test_paths_are_relative_to_the_file(ictool, monkeypatch):
    Path("team.yaml").write_text(CONFIG + "report: out/report.json\nmc_dropout: [1, 3]\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert len(ictool("evaluate", "--config", "../team.yaml", "--json").json["results"]) == 3
    assert Path("../out/report.json").exists()


@pytest.mark.parametrize("gates", ["accuracy >= 0.999", "[ece<=1, accuracy >= 0.999]"])
def test_gates_in_the_file_hold(ictool, gates):
    Path("ictool.yaml").write_text(f"{CONFIG}require: {gates}\n")
    assert ictool("evaluate").status == 1


def test_one_file_serves_every_command(ictool):
    Path("ictool.yaml").write_text(CONFIG + "arch_arg: {rate: 0.25}\nmode: T\nl2: 1e-3\nno_cache: true\nsplit: test\n")
    assert ictool("calibrate", "--limit", 200, "--json").json["mode"] == "T"
    assert ictool("inspect", "--config", "ictool.yaml", "--json").json["dropout_rates"] == [0.25]
    assert ictool("cache", "list", "--json").json["entries"] == []


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("batchsize: 4", 'line 6: unknown key "batchsize". Did you mean "batch_size"'),
        ("trust: true", "--trust on the command line"),
        ("force: true", "--force on the command line"),
        ("mode: P", "ictool.yaml"),
        ("bins: many", "line 6"),
    ],
)
def test_a_bad_key_or_value_is_refused(ictool, line, hint):
    Path("ictool.yaml").write_text(f"{CONFIG}{line}\n")
    assert hint in ictool("evaluate").refusal


def test_force_cannot_come_from_a_variable(ictool, monkeypatch):
    Path("ictool.yaml").write_text(CONFIG)
    Path("model.calibrated.pt").touch()
    monkeypatch.setenv("ICTOOL_FORCE", "1")
    assert "exists already" in ictool("calibrate").refusal
