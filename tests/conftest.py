import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.command import run

REAL_DATA = os.environ.get("ICTOOL_DATA_ROOT")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Every test works in an empty folder, with its own cache, no settings and no network."""
    for name in [name for name in os.environ if name.startswith("ICTOOL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ICTOOL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("ICTOOL_DATA_ROOT", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    if torch.__version__ < "2.9":
        monkeypatch.setattr(torch.export, "export", lambda *_, **__: pytest.skip("ictool reads .pt2 from torch 2.9 on"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture
def ictool(capsys):
    """The real command, in this process: `ictool("evaluate", "model.pt", "--data", "rows.npz")`."""
    return lambda *arguments: run(capsys, *arguments)


@pytest.fixture
def real_data(monkeypatch):
    """`real_data("housing.csv")` is that file under ICTOOL_DATA_ROOT; without it the test skips."""

    def find(name):
        if REAL_DATA is None or not (Path(REAL_DATA) / name).exists():
            pytest.skip(f"needs {name} under ICTOOL_DATA_ROOT")
        monkeypatch.setenv("ICTOOL_DATA_ROOT", REAL_DATA)
        return Path(REAL_DATA) / name

    return find
