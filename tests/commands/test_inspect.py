import shlex

import pytest

from tests.networks import ARCH, Net, save_model, save_splits


@pytest.fixture(autouse=True)
def _files():
    net = Net().eval()
    save_splits(net, test=400)
    save_model(net, "model.pt", "state dict")


def test_names_the_head_the_layers_and_a_next_command_that_runs(ictool):
    found = ictool("inspect", "model.pt", *ARCH, "--json").json
    assert found["head"] == {
        "layers": ["head"],
        "outputs": 3,
        "width": 12,
        "bias": True,
        "activation": "none",
        "limit": None,
    }
    assert (found["dtype"], found["dropout_rates"], found["batch_norm_layers"]) == ("float32", [0.4], 1)
    assert found["modes"] == ["auto", "O", "A", "T", "vector", "matrix"]
    assert found["calibrated"] is None
    mode = ictool(*shlex.split(found["next_command"].replace("DATA", "spec.yaml"))[1:], "--json").json["mode"]
    assert f"yes, in mode {mode}" in ictool("inspect", "model.calibrated.pt", *ARCH).stdout


def test_an_unknown_architecture_still_shows_the_rest_and_asks_for_it(ictool):
    found = ictool("inspect", "model.pt", "--json").json
    assert (found["architecture"], found["head"], found["batch_norm_layers"]) == (None, None, 1)
    assert "--arch" in found["next_command"]
