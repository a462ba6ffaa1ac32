"""`ic_tool.calibrate` and `evaluate` on a module and rows that are in memory."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import ic_tool
from tests.command import save_rows
from tests.networks import ARCH, Net, draw_rows, save_model
from tests.reference import figures

FORMS = {
    "pair": lambda x, y: (x, y),
    "numpy": lambda x, y: [x.numpy(), y.tolist()],
    "named": lambda x, y: {"x": x, "labels": y},
    "dataset": TensorDataset,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True, drop_last=True),
}


@pytest.fixture
def net():
    return Net()


def files():
    return [path for folder in (".", os.environ["ICTOOL_CACHE_DIR"]) for path in Path(folder).rglob("*")]


def final(report):
    return report.results[-1].metrics["nll"], report.results[-1].metrics["accuracy"]


@pytest.mark.parametrize("form", FORMS)
def test_the_figures_are_those_of_the_same_model_and_rows_on_disk(ictool, net, form):
    (x, y), before = draw_rows(net, 1000), {name: each.clone() for name, each in net.state_dict().items()}
    report = ic_tool.calibrate(net, FORMS[form](x, y))
    assert files() == []
    assert all(torch.equal(each, before[name]) for name, each in net.state_dict().items())
    assert (net.training, all(each.requires_grad and each.grad is None for each in net.parameters())) == (True, True)

    on_disk = ictool(
        "calibrate", save_model(net, "m.pt", "state dict"), *ARCH, "--data", save_rows("rows.npz", x, y), "--json"
    )
    assert (report.rows, report.results[-1].metrics) == (500, pytest.approx(on_disk.metrics))
    torch.testing.assert_close(report.model.state_dict(), torch.load("m.calibrated.pt"), rtol=0, atol=0)


def test_a_dict_gives_the_splits(net):
    train, test = draw_rows(net, 800), draw_rows(net, 600)
    report = ic_tool.calibrate(net, {"train": train, "val": draw_rows(net, 400), "test": TensorDataset(*test)})
    assert final(report) == figures(report.model.eval()(test[0]), test[1])
    with pytest.raises(ic_tool.InputError, match='Did you mean "train"'):
        ic_tool.evaluate(net, {"trian": train})


@pytest.mark.parametrize(
    "wrap", [torch.jit.script, nn.DataParallel, lambda net: torch.compile(net, backend="eager"), nn.Module.double]
)
def test_a_wrapped_module_comes_back_wrapped(net, wrap):
    x, y = draw_rows(net, 500)
    report = ic_tool.calibrate(module := wrap(net.eval()), (x, y), ic_tool.Settings(fit_split="all"))
    assert isinstance(report.model, type(module) if wrap is nn.DataParallel else nn.Module)
    assert final(report) == figures(report.model(x.to(net.head.weight.dtype)), y)
    assert report.calibration.mode != "none"


def test_a_half_precision_copy_keeps_its_dtype(net):
    x, y = draw_rows(net, 500)
    report = ic_tool.calibrate(net.eval().half(), (x, y), ic_tool.Settings(fit_split="all"))
    assert report.model.head.weight.dtype == torch.float16
    assert final(report) == figures(report.model.float()(x), y)


def test_the_generators_and_switches_stay_as_they_were(net):
    class Noisy(Dataset):
        def __len__(self):
            return 50

        def __getitem__(self, row):
            return torch.randn(5) + random.random() + np.random.rand(), row % 3

    def state():
        switches = torch.is_grad_enabled(), torch.backends.cudnn.allow_tf32, torch.backends.mha.get_fastpath_enabled()
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist(), switches

    before = state()
    ic_tool.evaluate(net, DataLoader(Noisy(), shuffle=True), ic_tool.Settings(mc_dropout=3))
    assert state() == before


@pytest.mark.parametrize(
    ("first", "then"), [("pair", "pair"), ("loader", "pair"), ("pair", "dataset"), ("loader", "double")]
)
def test_evaluating_the_copy_leaves_out_the_rows_that_it_was_fitted_on(net, first, then):
    rows, forms = draw_rows(net, 600), FORMS | {"double": lambda x, y: (x.double(), y)}
    report = ic_tool.calibrate(net, forms[first](*rows))
    again = ic_tool.evaluate([net, report.model], forms[then](*rows))
    assert (again.rows, final(again)) == (300, pytest.approx(final(report)))


def test_a_file_is_written_if_asked_for_and_a_failed_gate_gives_no_copy(ictool, net):
    x, y = draw_rows(net, 600)
    report = ic_tool.calibrate(net, (x, y), output="new.pt")
    torch.testing.assert_close(torch.load("new.pt"), report.model.state_dict())
    assert Path("new.pt.ictool").exists()
    assert ic_tool.calibrate(net, (x, y), ic_tool.Settings(require="nll<=0.001")).model is None


def test_an_ensemble_in_memory_gives_a_copy_of_each_member(net):
    x, y = draw_rows(net, 600)
    report = ic_tool.calibrate([net, net], (x, y), ic_tool.Settings(ensemble=True))
    for copy in report.model:
        torch.testing.assert_close(copy.head.weight, net.head.weight / report.calibration.temperature)


def test_scores_in_memory_write_nothing(net):
    x, y = draw_rows(net, 600)
    report = ic_tool.calibrate(None, (net.eval()(x), y), ic_tool.Settings(scores="logits", mode="T"))
    by_module = ic_tool.calibrate(net, (x, y), ic_tool.Settings(mode="T"))
    assert (report.calibration.temperature, files()) == (pytest.approx(by_module.calibration.temperature), [])


def test_a_notebook_shows_the_table_and_the_diagrams(net):
    report = ic_tool.calibrate(net, draw_rows(net, 300))
    shown = report._repr_html_()
    assert f"{report.results[-1].metrics['nll']:.4f}" in shown
    assert (shown.count("<table"), shown.count("<img"), "<html" in shown) == (1, len(report.results), False)


@pytest.mark.parametrize(
    ("model", "data", "cause"), [({}, (), "A dict was given as the model"), (Net(), 3, "no rows to read")]
)
def test_what_is_no_model_or_no_data_is_refused(model, data, cause):
    with pytest.raises(ic_tool.InputError, match=cause):
        ic_tool.evaluate(model, data)
