import os
import subprocess
from pathlib import Path

import pytest
import torch

from tests.command import save_rows
from tests.saved_forms import ARCH, LEGACY, small_network


class Runs:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class Settings:
    def __setstate__(self, state):
        Path("ran").touch()


@pytest.fixture
def evaluate(ictool):
    rows = save_rows("rows.npz", torch.randn(6, 5), [0, 1, 2] * 2)
    return lambda *flags: ictool("evaluate", "model.pt", "--data", rows, "--json", *flags)


@pytest.mark.parametrize("layout", [{}, LEGACY, {"pickle_protocol": 4}], ids=["zip", "legacy", "protocol 4"])
@pytest.mark.parametrize(
    ("payload", "name"),
    [
        (Runs(os.mkdir, "ran"), ".mkdir"),
        (Runs(eval, "open('ran', 'w')"), "builtins.eval"),
        (Runs(subprocess.Popen, ["touch", "ran"]), "subprocess.Popen"),
        (Runs(Path.touch, Path("ran")), "would run"),
        (Runs(torch.save, 1, "ran"), "torch.serialization.save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_that_would_run_code_is_refused_by_name_and_nothing_runs(evaluate, payload, name, layout):
    torch.save({"state_dict": small_network().state_dict(), "extra": payload}, "model.pt", **layout)
    message = evaluate(*ARCH).refusal
    assert name in message
    assert "--trust" in message
    assert evaluate(*ARCH, "--trust").json["rows"] == 6
    assert not Path("ran").exists()


def test_an_object_of_an_unknown_class_beside_the_weights_is_never_built(evaluate):
    settings = Settings()
    settings.rate = 0.1
    torch.save({"state_dict": small_network().state_dict(), "settings": settings}, "model.pt")
    assert evaluate(*ARCH).json["rows"] == 6
    assert not Path("ran").exists()


def test_a_pickled_module_of_an_unknown_class_is_refused_by_name(evaluate):
    torch.save(small_network(), "model.pt")
    message = evaluate().refusal
    assert "tests.saved_forms.Net" in message
    assert "--arch file.py:Net" in message
    assert "--trust" in message


@pytest.mark.parametrize("hook", [os.system, torch.load, torch.nn.functional.handle_torch_function, print])
def test_a_pickled_module_may_not_carry_a_function_to_call_later(evaluate, hook):
    network = torch.nn.Sequential(torch.nn.Linear(5, 3))
    network.register_forward_pre_hook(hook)
    torch.save(network, "model.pt")
    assert hook.__name__ in evaluate().refusal


def test_a_container_that_holds_itself_is_read(evaluate):
    content = {"state_dict": small_network().state_dict()}
    content["again"] = [content]
    torch.save(content, "model.pt")
    assert evaluate(*ARCH).json["rows"] == 6
