"""Each kind of head, in each format: the written model gives the reported figures, and only its head differs."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from tests import heads
from tests.contract import Saved, changed_tensors
from tests.saved_forms import every_tensor


def weights(network, x, save=torch.save, read=torch.load):
    def load(path):
        network.load_state_dict(read(path))
        return network

    save(network.state_dict(), "model.pt")
    return Saved(Path("model.pt"), load, read, ("--arch", f"{heads.__file__}:{type(network).__name__}"))


def pickled(network, x):
    if isinstance(network, heads.WeightNormed):
        pytest.skip("torch pickles no parametrised module")
    torch.save(network, "model.pt")
    load = lambda path: torch.load(path, weights_only=False)  # noqa: E731
    return Saved(Path("model.pt"), load, lambda path: every_tensor(load(path)), ("--trust",))


def script(program):
    def tensors(path):
        return torch.jit.load(path).state_dict() | torch.jit.load(path).code_with_constants[1].const_mapping

    program.save("model.pt")
    return Saved(Path("model.pt"), torch.jit.load, tensors)


def exported(network, x):
    torch.export.save(torch.export.export(network, (x,)), "model.pt2")
    return Saved(
        Path("model.pt2"),
        lambda path: torch.export.load(path).module(),
        lambda path: torch.export.load(path).state_dict,
    )


FORMATS = {
    "state dict": weights,
    "safetensors": lambda network, x: weights(network, x, save_file, load_file),
    "pickled": pickled,
    "scripted": lambda network, x: script(torch.jit.script(network)),
    "traced": lambda network, x: script(torch.jit.trace(network, x)),
    "exported": exported,
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", heads.AT_POSITIONS + heads.BEHIND_STEPS)
def test_the_written_model_gives_the_reported_figures(ictool, kind, form):
    if kind is heads.WeightNormed and form == "scripted":
        pytest.skip("torch cannot run a scripted parametrization")
    network, x = heads.lively(kind), torch.randn(16 if kind in heads.AT_POSITIONS else 240, *kind.shape)
    before = heads.by_class(kind, network(x))
    y = heads.draw_classes(before / 3 + torch.randn(before.shape[1], *[1] * (before.ndim - 2)))
    np.savez("rows.npz", x=x, y=y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = FORMATS[form](network, x[:8])
    mode = "T" if kind in heads.ONLY_SCALED else "O"
    flags = (
        "--mode",
        mode,
        "--l2",
        0.01,
        "--fit-split",
        "all",
        "--allow-mismatch",
        "--accept",
        "worse",
        "--json",
        *saved.flags,
    )

    report = ictool("calibrate", saved.path, "--data", "rows.npz", *flags).json

    written = saved.load(output := Path(report["outputs"][0]))
    after = heads.by_class(kind, torch.cat([written(each).detach() for each in x.split(8)]))
    for logs, result in ((before, report["results"][0]), (after, report["results"][-1])):
        assert result["metrics"]["nll"] == pytest.approx(float(F.nll_loss(logs, y)), rel=2e-4)
        assert result["metrics"]["accuracy"] == pytest.approx(float((logs.argmax(1) == y).double().mean()), abs=2e-3)
    assert F.nll_loss(after, y) < F.nll_loss(before, y)
    assert report["mode"] == mode
    assert all("head" in name or name == "scale" for name in changed_tensors(saved, output))


@pytest.mark.parametrize(
    "kind", [heads.Transposed, heads.TwoScales, heads.BiasInBatchNorm, heads.Cosine, heads.WeightNormed]
)
def test_a_calibration_folds_into_a_traced_copy_and_out_again(ictool, kind):
    network, x = heads.lively(kind), torch.randn(600, *kind.shape)
    np.savez("rows.npz", x=x, y=heads.draw_classes(network(x) / 3))
    torch.jit.trace(network, x).save("traced.pt")
    saved, original = weights(network, x), network(x)

    assert ictool("calibrate", "model.pt", "--data", "rows.npz", *saved.flags, "--accept", "inputs").status == 0
    assert ictool("fold", "traced.pt", "model.calibrated.pt.ictool").status == 0
    assert ictool("fold", "traced.calibrated.pt", "traced.calibrated.pt.ictool", "--undo", "-o", "back.pt").status == 0

    folded = torch.jit.load("traced.calibrated.pt")(x)
    assert not torch.allclose(folded, original)
    assert torch.allclose(folded, saved.load("model.calibrated.pt")(x), atol=1e-5)
    assert torch.equal(torch.jit.load("back.pt")(x), original)


@pytest.mark.parametrize("kind", [heads.Kernel3, heads.Upsampled, heads.ThenBatchNorm, heads.Flipped])
def test_an_unpenalised_refit_reaches_the_loss_that_training_the_head_does(ictool, kind):
    network, x = heads.lively(kind), torch.randn(200, *kind.shape)
    y = heads.draw_classes(heads.lively(kind)(x) / 3)
    np.savez("rows.npz", x=x, y=y)
    flags = (
        "--mode",
        "O",
        "--l2",
        0,
        "--no-temperature",
        "--fit-split",
        "all",
        "--allow-mismatch",
        "--accept",
        "worse",
        "--json",
    )

    found = ictool("calibrate", "model.pt", "--data", "rows.npz", *weights(network, x).flags, *flags).metrics["nll"]

    def loss():
        optimiser.zero_grad()
        (value := F.cross_entropy(network(x.double()), y)).backward()
        return value

    head = network.double().head.requires_grad_()
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=500, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    assert loss().item() - 1e-3 < found < loss().item() + 1e-5
