"""Every input reaches the model, as it does in production."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch.nn import functional as F

from ic_tool.backends.torch.network import Network
from tests.command import save_identity, save_linear, save_rows
from tests.reference import ARCH, define_net, draw_labels, figures, loss_and_accuracy, noted, warned

EVALUATE = ("evaluate", "model.pt", *ARCH, "--json", "--data")
CALIBRATE = ("calibrate", "model.pt", *ARCH, "--json", "-o", "new.pt", "--data")
WITH_META = """
    def __init__(self):
        super().__init__()
        self.image, self.side, self.head = nn.Linear(4, 8), nn.Linear(2, 8), nn.Linear(8, 3)
        self.head.weight.data *= 12

    def forward(self, image: torch.Tensor, meta: torch.Tensor | None = None):
        hidden = self.image(image)
        return self.head((hidden if meta is None else hidden + self.side(meta)).tanh())
"""
TABULAR = """
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(3, 4), nn.Linear(10, 2)

    def forward(self, x_cat, x_num):
        return self.head(torch.cat([self.embedding(x_cat).flatten(1), x_num], 1))
"""


@pytest.fixture
def with_meta():
    net, x, meta = define_net(WITH_META), torch.randn(1500, 4), torch.randn(1500, 2)
    return net, x, meta, draw_labels(net(x, meta) / 2)


@pytest.mark.parametrize(("first", "label"), [("x", "y"), ("image", "labels"), ("Image", "target")])
def test_arrays_are_passed_by_name_even_to_optional_arguments(ictool, with_meta, first, label):
    net, x, meta, y = with_meta
    np.savez("rows.npz", **{first: x, "meta": meta, label: y})
    outcome = ictool(*EVALUATE, "rows.npz")
    assert loss_and_accuracy(outcome) == figures(net(x, meta), y)
    assert warned(outcome) == ""


def test_a_model_with_two_inputs_is_calibrated_on_both(ictool, with_meta):
    net, x, meta, y = with_meta
    np.savez("rows.npz", x=x, meta=meta, y=y)
    outcome = ictool(*CALIBRATE, "rows.npz", "--fit-split", "all", "--mode", "O")
    net.load_state_dict(torch.load("new.pt"))
    assert loss_and_accuracy(outcome) == figures(net(x, meta), y)


@pytest.mark.parametrize("kind", ["scripted", "traced", "exported", "exported by keyword"])
def test_saved_programs_take_their_inputs_by_name_too(ictool, with_meta, kind):
    net, x, meta, y = with_meta
    np.savez("rows.npz", x=x, meta=meta, y=y)
    path, rows = "copy.pt2" if "exported" in kind else "copy.pt", {0: torch.export.Dim.AUTO}
    if "exported" in kind:
        inputs = ((x[:4],), {"meta": meta[:4]}) if "keyword" in kind else ((x[:4], meta[:4]),)
        torch.export.save(torch.export.export(net, *inputs, dynamic_shapes={"image": rows, "meta": rows}), path)
    else:
        (torch.jit.script(net) if kind == "scripted" else torch.jit.trace(net, (x, meta))).save(path)
    assert loss_and_accuracy(ictool("evaluate", path, "--data", "rows.npz", "--json")) == figures(net(x, meta), y)
    assert ictool("calibrate", path, "--data", "rows.npz", "--json").json["temperature"] > 1.5


@pytest.mark.parametrize("row", ["(x, meta, y)", "((x, meta), y)", "{'meta': meta, 'image': x, 'label': y}"])
def test_a_datasets_rows_may_hold_several_inputs(ictool, with_meta, row):
    net, x, meta, y = with_meta
    torch.save((x, meta, y), "rows.pt")
    Path("own.py").write_text(f"import torch\ndef rows(): return [{row} for x, meta, y in zip(*torch.load('rows.pt'))]")
    assert loss_and_accuracy(ictool(*EVALUATE, "own.py:rows")) == figures(net(x, meta), y)


def test_calibrating_without_an_optional_input_stops_the_run(ictool, with_meta):
    _, x, _, y = with_meta
    save_rows("rows.npz", x, y)
    assert "runs without meta" in warned(ictool(*CALIBRATE, "rows.npz"))
    confirmed = ictool(*CALIBRATE, "rows.npz", "--allow-mismatch", "--force")
    assert (warned(confirmed), "runs without meta" in noted(confirmed)) == ("", True)


def test_arrays_that_go_unused_are_listed(ictool, with_meta):
    _, x, meta, y = with_meta
    np.savez("rows.npz", x=x, metadata=meta, site=y, y=y)
    outcome = ictool(*EVALUATE, "rows.npz")
    assert "is not given metadata" in warned(outcome)
    assert "not used: site" in noted(outcome)


def test_weights_that_nothing_uses_draw_a_warning(ictool):
    x = torch.randn(200, 2)
    np.savez("rows.npz", x=x, y=draw_labels(3 * x), sample_weight=np.ones(200))
    outcome = ictool("evaluate", save_identity("m.pt", 2), "--data", "rows.npz", "--json")
    assert '"sample_weight" is not used' in warned(outcome)


def test_a_required_input_that_is_missing_is_named(ictool):
    define_net(TABULAR)
    np.savez("rows.npz", x_cat=np.zeros((4, 2), int), y=[0, 1, 0, 1])
    assert "nothing for x_num" in ictool(*EVALUATE, "rows.npz").refusal


def test_a_table_gives_each_argument_its_columns_in_large_batches(ictool, monkeypatch):
    net, codes, numbers = define_net(TABULAR), torch.randint(3, (3000, 2)), torch.randn(3000, 2)
    y = draw_labels(net(codes, numbers))
    rows = zip(codes.tolist(), numbers.tolist(), y.tolist(), strict=True)
    lines = [f"{spend},{'nsw'[region]},{age},{'abc'[plan]},{label}" for (region, plan), (age, spend), label in rows]
    Path("rows.csv").write_text("\n".join(["spend,region,age,plan,label", *lines]))
    Path("spec.yaml").write_text(
        "test: rows.csv\ntable:\n  inputs: {x_cat: [region, plan], x_num: [age, spend]}\n"
        "  categories: {region: [n, s, w], plan: [a, b, c]}"
    )
    sizes, features = [], Network.features
    monkeypatch.setattr(Network, "features", lambda self, rows: sizes.append(self.batch_size) or features(self, rows))
    assert loss_and_accuracy(ictool(*EVALUATE, "spec.yaml")) == figures(net(codes, numbers), y)
    assert min(sizes) >= 1024


RECURRENT = """
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 8, 2, dropout=0.5, batch_first={}), nn.Linear(8, 2)
        for weight in self.parameters():
            weight.data *= 4

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])
"""


@pytest.mark.parametrize("batch_first", [True, False])
def test_rows_that_depend_on_their_batch_draw_a_warning(ictool, batch_first):
    net, x = define_net(RECURRENT.format(batch_first)), torch.randn(20, 6, 3)
    save_rows("rows.npz", x, draw_labels(net(x)))
    assert ("depends on the other rows of the batch" in warned(ictool(*EVALUATE, "rows.npz"))) != batch_first


def test_mc_dropout_turns_on_the_dropout_between_recurrent_layers(ictool):
    net, x = define_net(RECURRENT.format(True)), torch.randn(300, 6, 3)
    save_rows("rows.npz", x, y := net(x).argmax(1))
    plain = F.cross_entropy(net(x), y).item()
    sampled = F.nll_loss(torch.stack([net.train()(x).softmax(1) for _ in range(200)]).mean(0).log(), y).item()
    loss = ictool(*EVALUATE, "rows.npz", "--mc-dropout", 200).metrics["nll"]
    assert loss == pytest.approx(sampled, abs=abs(sampled - plain) / 4)


def test_parquet_keeps_its_order_of_categories_and_its_index_is_no_feature(ictool):
    levels, y = torch.randint(3, (60,)), torch.randint(2, (60,))
    column = pa.DictionaryArray.from_arrays(levels.numpy(), ["low", "medium", "high"], ordered=True)
    table = pa.table({"level": column, "label": y.numpy(), "customer": np.arange(60) * 7})
    parquet.write_table(table.replace_schema_metadata({"pandas": '{"index_columns": ["customer"]}'}), "rows.parquet")
    Path("spec.yaml").write_text("test: rows.parquet\ntable: {encoding: ordinal}")
    outcome = ictool("evaluate", save_linear("m.pt", torch.tensor([[0.0], [1]])), "--data", "spec.yaml", "--json")
    assert loss_and_accuracy(outcome) == figures(F.pad(levels[:, None].float(), (1, 0)), y)


@pytest.mark.parametrize("spec", ["task: MULTICLASS\n", "table:\n\ttarget: y\n", "table:\n\xa0\xa0target:\xa0y\n"])
def test_a_spec_as_people_type_it_gives_the_same_figures(ictool, spec):
    Path("rows.csv").write_text("a,b,y\n1,0,0\n0,2,0\n")
    Path("spec.yaml").write_text(f"test: rows.csv\n{spec}", "utf-8")
    outcome = ictool("evaluate", save_identity("m.pt", 2), "--data", "spec.yaml", "--json")
    assert loss_and_accuracy(outcome) == figures(torch.tensor([[1, 0], [0, 2]]), torch.tensor([0, 0]))


def test_a_row_of_units_under_the_header_is_named(ictool):
    Path("rows.csv").write_text("height,weight,y\ncm,kg,\n" + "1,0,0\n0,2,1\n" * 5)
    refusal = ictool("evaluate", save_identity("m.pt", 2), "--data", "rows.csv").refusal
    assert "line 2: looks like a row of units" in refusal


def test_weights_that_load_state_dict_accepts_run_the_same_way(ictool):
    net = define_net("""
        def __init__(self):
            super().__init__()
            self.head, self.scale = nn.Linear(2, 2), 1.0

        def get_extra_state(self):
            return {"scale": self.scale}

        def set_extra_state(self, state):
            self.scale = state["scale"]

        def forward(self, x):
            return self.head(x * self.scale)
    """)
    net.scale, x = 5.0, torch.randn(400, 2)
    torch.save(net.state_dict(), "model.pt")
    save_rows("rows.npz", x, y := draw_labels(net(x) / 2))
    outcome = ictool(*CALIBRATE, "rows.npz", "--fit-split", "all", "--mode", "T")
    net.load_state_dict(torch.load("new.pt"))
    assert loss_and_accuracy(outcome) == figures(net(x), y)
