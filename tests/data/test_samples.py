import runpy
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TASKS = {"regression": "regression", "multi_output": "regression", "one_table": "binary", "multilabel": "multilabel"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    folder = root / "sample_configs" / "data"
    shutil.copytree(ROOT / "sample_configs" / "data", folder, ignore=shutil.ignore_patterns("files"))
    shutil.copytree(ROOT / "demo", root / "demo")
    runpy.run_path(str(folder / "make_files.py"), run_name="__main__")
    return folder


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "sample_configs" / "data").glob("*.yaml")))
def test_the_command_in_each_sample_spec_calibrates_its_model(name, samples, ictool, monkeypatch):
    monkeypatch.chdir(samples)
    command = shlex.split(Path(f"{name}.yaml").read_text().splitlines()[1].removeprefix("#"))
    report = ictool(*command[1:], "--json", "--force").json
    assert report["task"] == TASKS.get(name, "multiclass")
    loss = "rmse" if report["task"] == "regression" else "nll"
    before, after = (report["results"][place]["metrics"][loss] for place in (0, -1))
    assert after < (before if name != "text" else 1.05 * before)
    assert Path(report["outputs"][0]).exists()
