"""Yerlan Idelbayev's CIFAR-10 ResNets, as published. These take minutes."""

import shutil

import pytest

PUBLISHED = {"resnet20-12fca82f.th": 0.9173, "resnet56-4bfd9763.th": 0.9339}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_accuracy_with_no_flag_and_a_gain_in_every_mode(ictool, real_data, name):
    real_data("cifar10")
    shutil.copyfile(real_data(name), name)
    assert ictool("evaluate", name, "--data", "cifar10", "--json").metrics["accuracy"] == pytest.approx(
        PUBLISHED[name], abs=1e-4
    )
    for mode in "OAT":
        results = ictool("calibrate", name, "--data", "cifar10", "--mode", mode, "--force", "--json").json["results"]
        before, after = results[0]["metrics"], results[-1]["metrics"]
        assert after["nll"] <= 0.72 * before["nll"]
        assert after["ece"] <= 0.02
        assert after["accuracy"] >= before["accuracy"] - 0.003
