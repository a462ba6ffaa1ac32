"""What release 0.1.0 wrote still opens, and a program written against it still runs."""

import json
import runpy
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from safetensors import safe_open

from ic_tool.checkpoints.calibration_file import read_calibration
from tests.release.make_fixtures import CALIBRATIONS, TABULAR

FIXTURES = Path(__file__).with_name("0.1.0")


def figures_of(report, release):
    """Those that the release had."""
    return {name: report["results"][-1]["metrics"][name] for name in release["results"][-1]["metrics"]}


@pytest.fixture(autouse=True)
def _copied(_isolated):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


def released(name):
    return json.loads(Path(f"{name}.json").read_text())


def fields(value, path=""):
    """The path and type of every field, but for the keys of `provenance`, which may change."""
    if isinstance(value, dict):
        parts = [fields(each, f"{path}.{key}") for key, each in value.items() if key != "provenance"]
        return set().union(*parts)
    if isinstance(value, list):
        return set().union({path}, *(fields(each, f"{path}[]") for each in value if isinstance(each, dict)))
    return {(path, type(value))}


def without_fitting_flags(arguments):
    return arguments[1 : arguments.index("--mode")]


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_still_knows_the_rows_that_it_reported_on(ictool, name):
    old = released(name)
    new = ictool("evaluate", *old["outputs"], *without_fitting_flags(CALIBRATIONS[name]), "--json").json
    assert (new["rows"], new["in_sample"]) == (old["rows"], False)
    assert figures_of(new, old) == pytest.approx(figures_of(old, old), abs=1e-5)


@pytest.mark.parametrize("name", ["arrays", "table", "images"])
def test_a_calibration_still_folds_to_the_same_bytes(ictool, name):
    model, _, arch = CALIBRATIONS[name][:3]
    assert ictool("fold", model, f"{name}.calibrated.pt.ictool", "--arch", arch, "-o", "folded.pt").status == 0
    assert Path("folded.pt").read_bytes() == Path(f"{name}.calibrated.pt").read_bytes()


@pytest.mark.parametrize("name", ["arrays", "images"])
def test_a_calibration_is_carried_over_whole(ictool, name):
    model, _, arch = CALIBRATIONS[name][:3]
    ictool("fold", model, f"{name}.calibrated.pt.ictool", "--arch", arch, "-o", "folded.pt")
    with safe_open(f"{name}.calibrated.pt.ictool", "pt") as old, safe_open("folded.pt.ictool", "pt") as new:
        assert all(old.get_tensor(key).equal(new.get_tensor(key)) for key in old.keys())  # noqa: SIM118
        before, after = (json.loads(each.metadata()["ictool"]) for each in (old, new))
    assert all(after[key] == value for key, value in before.items() if key not in ("version", "sha256"))
    assert read_calibration(Path("folded.pt.ictool")).temperature == released(name)["temperature"]


def test_calibrate_gives_every_json_field_and_the_same_figures(ictool):
    new, old = ictool("calibrate", *CALIBRATIONS["arrays"], "--json").json, released("arrays")
    assert fields(old) <= fields(new)
    assert figures_of(new, old) == pytest.approx(figures_of(old, old), abs=1e-5)


def test_a_settings_file_gives_the_same_report(ictool):
    new, old = ictool("evaluate", "--config", "settings.yaml", "--by", "site", "--json").json, released("settings")
    assert fields(old) <= fields(new)
    assert (new["bins"], new["gates"][0]["status"]) == (5, "passed")
    assert new["results"][0]["metrics"] == pytest.approx(old["results"][0]["metrics"], abs=1e-5)


def test_inspect_gives_the_same_facts(ictool):
    new = ictool("inspect", *TABULAR, "--json").json
    assert all(new[key] == value for key, value in released("inspect").items())


def test_a_training_record_still_names_its_network_and_held_out_rows(ictool):
    new = ictool("evaluate", "trained.pt", "--trust", "--data", "training-rows.yaml", "--json").json
    assert new["rows"] == released("training")["rows"]
    assert new["results"][0]["metrics"] == pytest.approx(released("training")["results"][0]["metrics"], abs=1e-5)


def test_a_training_configuration_still_trains(ictool):
    new, old = ictool("train", "training.yaml", "-o", "again.pt", "--json").json, released("training")
    assert fields(old) <= fields(new)
    assert new["results"][0]["metrics"]["nll"] == pytest.approx(old["results"][0]["metrics"]["nll"], abs=1e-3)


def test_a_pickled_concrete_dropout_still_loads(ictool):
    new = ictool("evaluate", "concrete.pt", "--data", "arrays.npz", "--json").metrics
    assert new == pytest.approx(released("concrete")["results"][0]["metrics"], abs=1e-5)


@pytest.mark.parametrize("name", [*CALIBRATIONS, "settings", "training", "inspect"])
def test_a_stored_report_fits_the_schema(name):
    schema = json.loads(files("ic_tool.report").joinpath("report.schema.json").read_text())
    jsonschema.validate(released(name), schema)


def test_a_script_that_uses_each_public_name_runs(capsys):
    runpy.run_path("script.py")
    assert "absent.pt: no such file" in capsys.readouterr().out
