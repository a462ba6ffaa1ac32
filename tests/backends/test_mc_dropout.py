import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ic_tool.models.concrete_dropout import ConcreteDropout
from tests.command import save_rows
from tests.networks import ARCH, Net, save_model, save_splits


def plain_mc_dropout(net, x, passes):
    net.train().norm.eval()
    with torch.no_grad():
        return torch.stack([net(x).double().softmax(1) for _ in range(passes)]).mean(0)


@pytest.mark.parametrize("kind", ["state dict", "scripted", "traced", "exported"])
def test_agrees_with_plain_pytorch_and_leaves_batch_norm_alone(ictool, kind):
    net = Net().eval()
    x, y = save_splits(net, test=2000)
    path = save_model(net, "model.pt", kind)
    off, on = ictool("evaluate", path, *ARCH, "--data", "spec.yaml", "--mc-dropout", 50, "--json").json["results"]
    draws = [plain_mc_dropout(net, x, 50) for _ in range(12)]
    figures = {"nll": [F.nll_loss(p.log(), y) for p in draws], "mean_confidence": [p.amax(1).mean() for p in draws]}
    for name, values in figures.items():
        spread, mean = torch.std_mean(torch.stack(values))
        assert on["metrics"][name] == pytest.approx(mean.item(), abs=4 * spread.item())
    assert off["metrics"]["mean_confidence"] > on["metrics"]["mean_confidence"] + 0.03


def test_a_sweep_is_seeded_and_each_count_equals_its_own_run(ictool):
    net = Net().eval()
    save_splits(net, test=200)
    command = ("evaluate", save_model(net, "model.pt", "scripted"), "--data", "spec.yaml", "--json", "--mc-dropout")
    sweep = ictool(*command, "1,2,5", "--curves", "curves.svg").json
    assert [entry["name"] for entry in sweep["results"][1:]] == [
        f"model.pt, {n}" for n in ("1 pass", "2 passes", "5 passes")
    ]
    assert sweep["curves"][0]["steps"] == [1, 2, 5]
    assert sweep["results"][2]["metrics"] == ictool(*command, 2).metrics
    assert sweep["results"][2]["metrics"] != ictool(*command, 2, "--seed", 1).metrics


def test_regression_averages_the_outputs(ictool):
    net = Net(outputs=1).eval()
    x = torch.randn(500, 5)
    save_rows("rows.npz", x, net(x).detach())
    path = save_model(net, "model.pt", "scripted")
    _, one, many = ictool("evaluate", path, "--data", "rows.npz", "--mc-dropout", "1,100", "--json").json["results"]
    # Dropout before a linear head is unbiased, so the error falls as 1 / sqrt(passes).
    assert many["metrics"]["rmse"] == pytest.approx(one["metrics"]["rmse"] / 10, rel=0.25)


@pytest.mark.parametrize(("kind", "rate"), [("frozen", 0.4), ("scripted", 0.0)])
def test_a_model_with_no_active_dropout_is_refused(ictool, kind, rate):
    net = Net(rate=rate).eval()
    save_splits(net, test=20)
    path = save_model(net, "model.pt", kind)
    assert "no active dropout" in ictool("evaluate", path, "--data", "spec.yaml", "--mc-dropout", 5).refusal


def test_dropout_inside_a_transformer_layer_is_switched_on(ictool):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.5, batch_first=True)
    torch.save(nn.Sequential(layer, nn.Flatten(), nn.Linear(12, 3)), "model.pt")
    save_rows("rows.npz", torch.randn(30, 3, 4), torch.arange(30) % 3)
    report = ictool("evaluate", "model.pt", "--trust", "--data", "rows.npz", "--mc-dropout", 1, "--json").json
    off, on = (result["metrics"]["nll"] for result in report["results"])
    assert abs(on - off) > 1e-3


def test_concrete_dropout_samples_like_any_other(ictool):
    net = nn.Sequential(ConcreteDropout(nn.Linear(5, 16)), nn.ReLU(), nn.Linear(16, 3))
    net[0].rate_logit.data.zero_()
    net[2].weight.data *= 10
    x, _ = save_splits(net, test=1000)
    torch.jit.script(net.eval()).save("model.pt")
    metrics = ictool("evaluate", "model.pt", "--data", "spec.yaml", "--mc-dropout", 40, "--json").metrics
    expected = torch.stack([net.train()(x).softmax(1) for _ in range(40)]).mean(0).amax(1).mean()
    assert metrics["mean_confidence"] == pytest.approx(expected.item(), abs=0.008)
    assert ictool("inspect", "model.pt", "--json").json["learned_dropout_rates"] == {"0": 0.5}
