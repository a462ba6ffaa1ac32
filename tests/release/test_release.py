"""What each release wrote still opens, and a program written against it still runs."""

import json
import runpy
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from safetensors import safe_open

from ic_tool.checkpoints.calibration_file import read_calibration
from tests.release.make_fixtures import CALIBRATIONS, FRAUD, MAP, SINCE_0_2, TABULAR

# For two classes these are now the positive class's, and the old `ece` is `top_label_ece`.
REDEFINED = ("ece", "equal_mass_ece", "smooth_ece", "mce")


def assert_same_figures(new, old, tolerance=1e-5):
    now, then = (dict(each["results"][-1]["metrics"]) for each in (new, old))
    if "base_rate" in now:
        then = {name: value for name, value in then.items() if name not in REDEFINED} | {"top_label_ece": then["ece"]}
    if new["positions"]:  # these were taken from a histogram, and are exact now
        then = {name: value for name, value in then.items() if name not in ("equal_mass_ece", "smooth_ece")}
    assert {name: now[name] for name in then} == pytest.approx(then, abs=tolerance)


@pytest.fixture(autouse=True, params=["0.1.0", "0.2.0"])
def release(request, _isolated):
    shutil.copytree(Path(__file__).with_name(request.param), ".", dirs_exist_ok=True)
    return request.param


since_0_2 = pytest.mark.parametrize("release", ["0.2.0"], indirect=True)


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
    assert_same_figures(new, old)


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
    for key in before.keys() - {"version", "sha256"}:  # a group of settings may gain more
        assert before[key].items() <= after[key].items() if key == "deployment" else before[key] == after[key]
    assert read_calibration(Path("folded.pt.ictool")).temperature == released(name)["temperature"]


@since_0_2
@pytest.mark.parametrize("name", SINCE_0_2)
def test_what_a_calibration_depended_on_is_used_again(ictool, name):
    old, flags = released(name), without_fitting_flags(SINCE_0_2[name])
    new = ictool("evaluate", *old["outputs"], *flags, *["--group", "none"] * (name == "batchnorm"), "--json").json
    assert (new["rows"], new["groups"], new["threshold"], new["prior"]) == tuple(
        old[key] for key in ("rows", "groups", "threshold", "prior")
    )
    assert_same_figures(new, old)


@since_0_2
@pytest.mark.parametrize("name", ["deployed", "twice", "batchnorm", "two-heads", "masks"])
def test_each_kind_of_record_still_folds_to_the_same_bytes_and_is_carried_over_whole(ictool, name):
    model, _, arch = SINCE_0_2[name][:3]
    assert ictool("fold", model, f"{name}.calibrated.pt.ictool", "--arch", arch, "-o", "folded.pt").status == 0
    assert Path("folded.pt").read_bytes() == Path(f"{name}.calibrated.pt").read_bytes()
    with safe_open(f"{name}.calibrated.pt.ictool", "pt") as old, safe_open("folded.pt.ictool", "pt") as new:
        assert all(old.get_tensor(key).equal(new.get_tensor(key)) for key in old.keys())  # noqa: SIM118


@since_0_2
def test_a_map_gives_the_same_figures_and_folds(ictool):
    old = released("map")
    new = ictool("evaluate", "map.ictool", *MAP[:4], "--json").json
    assert (new["rows"], new["threshold"]) == (old["rows"], old["threshold"])
    assert_same_figures(new, old)
    assert ictool("fold", *FRAUD[:1], "map.ictool", *FRAUD[1:3]).status == 0


def test_a_new_calibration_on_top_of_an_old_one_knows_the_rows_of_both(ictool):
    flags = (*TABULAR[1:], "--data", "arrays.npz", "--json")
    second = ictool(
        "calibrate",
        "arrays.calibrated.pt",
        *flags,
        "--mode",
        "T",
        "--seed",
        1,
        "--accept",
        "unseen,worse",
        "-o",
        "again.pt",
    )
    assert 0 < second.json["rows"] < released("arrays")["rows"]
    assert ictool("evaluate", "again.pt", *flags).json["rows"] == second.json["rows"]
    assert ictool("fold", "again.pt", "again.pt.ictool", *TABULAR[1:], "--undo", "-o", "back.pt").status == 0
    assert ictool("evaluate", "back.pt", *flags).json["rows"] == released("arrays")["rows"]


def test_calibrate_gives_every_json_field_and_the_same_figures(ictool):
    new, old = ictool("calibrate", *CALIBRATIONS["arrays"], "--json").json, released("arrays")
    assert fields(old) <= fields(new)
    assert_same_figures(new, old)


def test_a_settings_file_gives_the_same_report(ictool):
    new, old = ictool("evaluate", "--config", "settings.yaml", "--by", "site", "--json").json, released("settings")
    assert fields(old) <= fields(new)
    assert (new["bins"], new["gates"][0]["status"]) == (5, "passed")
    assert_same_figures(new, old)


def test_inspect_gives_the_same_facts(ictool):
    new = ictool("inspect", *TABULAR, "--json").json
    assert all(new[key] == value for key, value in released("inspect").items() if key != "schema_version")


def test_a_training_record_still_names_its_network_and_held_out_rows(ictool):
    new = ictool("evaluate", "trained.pt", "--trust", "--data", "training-rows.yaml", "--json").json
    assert new["rows"] == released("training")["rows"]
    assert_same_figures(new, released("training"))


def test_a_training_configuration_still_trains(ictool):
    new, old = ictool("train", "training.yaml", "-o", "again.pt", "--json").json, released("training")
    assert fields(old) <= fields(new)
    assert new["results"][0]["metrics"]["nll"] == pytest.approx(old["results"][0]["metrics"]["nll"], abs=1e-3)


def test_a_pickled_concrete_dropout_still_loads(ictool):
    new = ictool("evaluate", "concrete.pt", "--data", "arrays.npz", "--json").json
    assert_same_figures(new, released("concrete"))


@pytest.mark.parametrize("name", [*CALIBRATIONS, "settings", "training", "inspect"])
def test_a_stored_report_fits_the_schema(name):
    schema = json.loads(files("ic_tool.report").joinpath("report.schema.json").read_text())
    jsonschema.validate(released(name), schema)


def test_a_script_that_uses_each_public_name_runs(capsys):
    runpy.run_path("script.py")
    assert "absent.pt: no such file" in capsys.readouterr().out
