"""Whatever follows the head, the written model must give the figures that were reported."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.command import save_rows

ROWS, CLASSES = 400, 3
UNTRAINED = "--accept", "inputs", "--json"  # some of these networks are near chance


class Net(nn.Module):
    """Rows of 4 positions with 5 features; `tail(self, hidden)` gives the output."""

    def __init__(self, tail, bias=True):
        super().__init__()
        self.body = nn.Linear(5, 6)
        self.head = nn.Linear(6, CLASSES, bias=bias)
        self.other = nn.Linear(6, CLASSES)
        self.conv = nn.Conv1d(6, CLASSES, 1)
        self.matrix = nn.Parameter(torch.randn(6, CLASSES))
        self.shift = nn.Parameter(torch.randn(CLASSES))
        self.square = nn.Linear(CLASSES, CLASSES)
        self.tail = tail
        for parameter in self.parameters():
            parameter.data *= 4

    def forward(self, x):
        return self.tail(self, self.body(x).tanh())


def pooled(net, hidden):
    return net.head(hidden.mean(1))


# The tail, and how to get logits back from its output.
REFITTABLE = {
    "plain": (pooled, None),
    "softmax": (lambda net, h: pooled(net, h).softmax(1), torch.log),
    "log softmax": (lambda net, h: F.log_softmax(pooled(net, h), 1), None),
    "exp of log softmax": (lambda net, h: F.log_softmax(pooled(net, h), 1).exp(), torch.log),
    "constant scale": (lambda net, h: pooled(net, h) / 0.7, None),
    "scale and offset": (lambda net, h: pooled(net, h) * torch.tensor([1.0, 2.0, 3.0]) - 0.5, None),
    "mean after": (lambda net, h: net.head(h).mean(1), None),
    "index after": (lambda net, h: net.head(h)[:, -1], None),
    "index that varies": (lambda net, h: net.head(h)[torch.arange(h.shape[0]), h[..., 0].argmax(1)], None),
    "time first": (lambda net, h: net.head(h.transpose(0, 1))[-1], None),
    "1x1 convolution": (lambda net, h: F.adaptive_avg_pool1d(net.conv(h.transpose(1, 2)), 1).flatten(1), None),
    "matmul": (lambda net, h: h.mean(1) @ net.matrix + net.shift, None),
    "two heads": (lambda net, h: (net.head(h[:, 0]) + net.other(h[:, 1])) / 2, None),
    "embedding first": (lambda net, h: (h.mean(1), pooled(net, h)), lambda output: output[1]),
    "dict": (lambda net, h: {"aux": net.other(h[:, 0]), "logits": pooled(net, h)}, lambda output: output["logits"]),
}
SCALABLE = {
    "sum after": (lambda net, h: net.head(h).sum(1) / 4, None),
    "relu before pooling": (lambda net, h: net.conv(h.transpose(1, 2)).relu().mean(2), None),
    "max pooling, softmax": (lambda net, h: net.head(h).amax(1).softmax(1), torch.log),
}
FIXED = {
    "runs twice": (lambda net, h: net.square(net.square(pooled(net, h)).tanh()), None, "more than once"),
    "tanh": (lambda net, h: 3 * pooled(net, h).tanh(), None, "tanh stands between"),
    "normalised weight": (lambda net, h: F.linear(h.mean(1), F.normalize(net.head.weight)), None, "computed from"),
    "mean of softmaxes": (lambda net, h: net.head(h).softmax(2).mean(1), torch.log, "from probabilities"),
}


def logits_of(model, x, to_logits):
    with torch.no_grad():
        return (to_logits or (lambda output: output))(model(x)).double()


def save(net, to_logits=None):
    """Traced, with labels drawn from its own softened outputs, so that it is over-confident. Gives the test rows."""
    x = torch.randn(2 * ROWS, 4, 5)
    y = torch.multinomial((logits_of(net.eval(), x, to_logits) / 3).softmax(1), 1)[:, 0]
    torch.jit.trace(net, x[:2], strict=False).save("model.pt")
    save_rows("validation.npz", x[:ROWS], y[:ROWS])
    save_rows("test.npz", x[ROWS:], y[ROWS:])
    Path("spec.yaml").write_text("validation: validation.npz\ntest: test.npz\n")
    return x[ROWS:], y[ROWS:]


def loss_of(path, x, y, to_logits=None):
    return float(F.cross_entropy(logits_of(torch.jit.load(path), x, to_logits), y))


def assert_files_give_the_figures(report, x, y, to_logits=None):
    before, after = (report["results"][index]["metrics"]["nll"] for index in (0, -1))
    assert before == pytest.approx(loss_of("model.pt", x, y, to_logits), abs=1e-5)
    assert after == pytest.approx(loss_of("model.calibrated.pt", x, y, to_logits), abs=1e-5)
    assert after < before


@pytest.mark.parametrize("name", REFITTABLE)
def test_a_refit_folds_through_a_linear_tail(ictool, name):
    tail, to_logits = REFITTABLE[name]
    x, y = save(Net(tail), to_logits)
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--mode", "O", "--l2", "0.01", *UNTRAINED).json
    assert report["mode"] == "O"
    assert_files_give_the_figures(report, x, y, to_logits)


@pytest.mark.parametrize("name", SCALABLE)
def test_a_head_that_cannot_be_refitted_takes_a_temperature_and_says_so(ictool, name):
    tail, to_logits = SCALABLE[name]
    x, y = save(Net(tail), to_logits)
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--mode", "O", *UNTRAINED).json
    assert report["mode"] == "T"
    assert any("can only be scaled" in note for note in report["notes"])
    assert_files_give_the_figures(report, x, y, to_logits)


@pytest.mark.parametrize("name", FIXED)
def test_a_head_that_cannot_change_is_refused_but_still_evaluated(ictool, name):
    tail, to_logits, cause = FIXED[name]
    x, y = save(Net(tail), to_logits)
    assert cause in ictool("calibrate", "model.pt", "--data", "spec.yaml").refusal
    metrics = ictool("evaluate", "model.pt", "--data", "spec.yaml", "--json").metrics
    assert metrics["nll"] == pytest.approx(loss_of("model.pt", x, y, to_logits), abs=1e-5)


def test_a_tied_head_is_refused_but_still_evaluated(ictool):
    net = Net(lambda net, h: net.head((h + net.other(h).sum(2, keepdim=True).tanh()).mean(1)))
    net.other.weight = net.head.weight
    x, y = save(net)
    assert "tied" in ictool("calibrate", "model.pt", "--data", "spec.yaml").refusal
    metrics = ictool("evaluate", "model.pt", "--data", "spec.yaml", "--json").metrics
    assert metrics["nll"] == pytest.approx(loss_of("model.pt", x, y), abs=1e-5)


@pytest.mark.parametrize("mode", ["O", "A", "T", "vector", "matrix"])
def test_a_head_with_no_bias_gains_none(ictool, mode):
    x, y = save(Net(pooled, bias=False))
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--mode", mode, "--json").json
    assert_files_give_the_figures(report, x, y)
    assert list(torch.jit.load("model.calibrated.pt").state_dict()) == list(torch.jit.load("model.pt").state_dict())


def test_a_sigmoid_is_calibrated_before_and_never_applied_twice(ictool):
    model = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid(), nn.Flatten(0))
    model[0].weight.data.fill_(1)
    model[0].bias.data.zero_()
    torch.jit.script(model).save("model.pt")
    save_rows("rows.npz", [[20.0]] * 4, [1, 1, 1, 0])  # the output saturates at exactly 1
    report = ictool("calibrate", "model.pt", "--data", "rows.npz", "--mode", "T", "--fit-split", "all", "--json").json
    assert report["temperature"] == pytest.approx(20 / np.log(3), rel=1e-6)
    assert torch.jit.load("model.calibrated.pt")(torch.tensor([[20.0]])).item() == pytest.approx(0.75)


def test_two_separate_outputs_ask_for_the_head(ictool):
    x, y = save(Net(lambda net, h: (net.other(h[:, 0]), pooled(net, h))), lambda output: output[1])
    assert "--head" in ictool("evaluate", "model.pt", "--data", "spec.yaml").refusal
    assert 'Did you mean "head"' in ictool("evaluate", "model.pt", "--data", "spec.yaml", "--head", "haed").refusal
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--head", "head", "--json").json
    assert_files_give_the_figures(report, x, y, lambda output: output[1])


def test_a_map_of_scores_with_one_label_a_row_is_refused(ictool):
    save(Net(lambda net, h: net.head(h)), lambda output: output[:, 0])
    assert "has one label a row" in ictool("evaluate", "model.pt", "--data", "spec.yaml").refusal


def test_a_softmax_over_the_batch_is_refused(ictool):
    save(Net(lambda net, h: (5 * pooled(net, h)).softmax(0)))
    assert "do not sum to 1" in ictool("evaluate", "model.pt", "--data", "spec.yaml").refusal


@pytest.mark.parametrize("name", ["plain", "two heads", "sum after"])
def test_figures_are_those_of_the_head_after_rounding(ictool, name):
    x, y = save(Net({**REFITTABLE, **SCALABLE}[name][0]))
    torch.jit.load("model.pt").to(torch.bfloat16).save("model.pt")
    report = ictool("calibrate", "model.pt", "--data", "spec.yaml", "--mode", "T", "--json").json
    written = torch.jit.load("model.calibrated.pt")
    assert written.head.weight.dtype == torch.bfloat16
    expected = F.cross_entropy(logits_of(written.float(), x, None), y)
    assert report["results"][-1]["metrics"]["nll"] == pytest.approx(float(expected), abs=1e-6)
