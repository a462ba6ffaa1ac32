import shutil
from pathlib import Path

import pytest
import yaml

from reproduce.__main__ import main
from reproduce.regression_data import write_shipment


def commands(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("$ ictool")]


def test_the_toy_run_fills_every_row_draws_every_figure_and_picks_up_where_it_stopped(capsys):
    assert main(["--toy", "toy"]) == 0
    tables = Path("toy/runs/tables.md").read_text()
    assert sum("| *" in line for line in tables.splitlines()) == 3 + 4 + 4
    assert tables.count("`auto`") == 1 + 1 + 3
    kinds = {path.stem.removeprefix("smallnet-") for path in Path("toy/runs/figures").glob("smallnet-*.png")}
    assert {"0-learning", "ensemble", "members", "changes", "mc-dropout", "passes", "concrete-dropout"} <= kinds

    commands(capsys)
    Path("toy/runs/results/cifar10-shallow-T.json").unlink()
    assert main(["--toy", "toy"]) == 0
    (again,) = commands(capsys)
    assert "cifar10-shallow.pt" in again
    assert Path("toy/runs/tables.md").read_text() == tables

    Path("toy/runs/models/housing.pt").unlink()
    assert main(["housing", "--toy", "toy"]) == 0
    assert [line.split()[2] for line in commands(capsys)] == ["train", *["calibrate"] * 3, "reliability"]


def test_absent_housing_data_says_where_to_put_it(capsys):
    assert main(["housing"]) == 2
    assert "housing.csv: no such file" in capsys.readouterr().err


def test_an_unknown_experiment_suggests_the_nearest(capsys):
    with pytest.raises(SystemExit):
        main(["smalnet"])
    assert 'Did you mean "smallnet"?' in capsys.readouterr().err


def test_the_simulated_voyages_fill_the_shipment_networks_inputs(ictool):
    configs = Path(shutil.copytree(Path(__file__).parents[2] / "sample_configs/train", "sample_configs/train"))
    write_shipment(Path("runs/data"))
    config = yaml.safe_load((configs / "shipment.yaml").read_text())
    (configs / "shipment.yaml").write_text(yaml.safe_dump({**config, "epochs": 1}))
    assert ictool("train", configs / "shipment.yaml", "--json").json["rows"] == round(13_958 * 0.75 * 0.1)
