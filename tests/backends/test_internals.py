"""Each of torch's private interfaces that ictool calls. A failure here says what a new torch has changed."""

import json
import re
import zipfile
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn

import ic_tool
from ic_tool.backends.torch import internals


class Names(internals.Interception):
    def __init__(self):
        super().__init__()
        self.seen = []

    def handle(self, operation, arguments, keywords):
        assert isinstance(operation, internals.Operation)
        self.seen.append(internals.full_name(operation))
        return operation(*arguments, **keywords)


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.ReLU(inplace=True), nn.Dropout()).eval().requires_grad_(False)


def test_interception_sees_whole_layers_of_an_unoptimised_script_on_every_run():
    script, x = torch.jit.script(network()), torch.ones(1, 2)
    with torch.inference_mode(), internals.unoptimised(), Names() as names:
        for _ in range(4):
            script(x)
    assert names.seen == ["linear", "relu_", "dropout"] * 4


def test_a_scripts_methods_class_arguments_and_graph_can_be_read_and_run():
    script, x = torch.jit.script(network()), torch.ones(1, 2)
    graph = script.inlined_graph.copy()
    assert list(internals.script_methods(script)) == ["forward", "__len__"][: len(internals.script_methods(script))]
    assert internals.script_class(script).endswith("Sequential")
    assert internals.argument_names(graph.findNode("aten::linear")) == ["input", "weight", "bias"]
    assert torch.equal(internals.script_function(script, graph)(x), script(x))


def test_versions_reach_the_layers_that_load_a_state_dict():
    layer = nn.Sequential(nn.BatchNorm1d(2))
    state = OrderedDict((name, each) for name, each in layer.state_dict().items() if "tracked" not in name)
    internals.with_versions(state, layer, {"0": 2})
    assert layer.load_state_dict(state, strict=False).missing_keys == ["0.num_batches_tracked"]


def test_a_compiled_module_gives_up_the_original():
    assert internals.uncompiled(torch.compile(plain := network(), backend="eager")) is plain
    assert internals.uncompiled(plain) is None


def test_a_program_is_rebuilt_from_its_graph_and_takes_another_dtype():
    class Cast(nn.Module):
        def forward(self, x):
            return x.double() + 1

    torch.export.save(torch.export.export(Cast(), (torch.ones(2),)), "model.pt2")
    description = json.loads(zipfile.ZipFile("model.pt2").read("model/models/model.json"))
    signature = description["graph_module"]["module_call_graph"][0]["signature"]
    assert signature["in_spec"] == internals.one_positional_argument()
    internals.drop_tensor_assertions(module := internals.deserialise_program(description, {}, {}).module())
    assert module(torch.ones(2).half()).tolist() == [2, 2]


@pytest.mark.parametrize("pattern", [r"(from|import) torch[\w.]*\._", r"(?<![\w\"])torch\._(?!_)", r"\._c\b"])
def test_no_other_module_calls_one(pattern):
    files = (path for path in Path(ic_tool.__file__).parent.rglob("*.py") if path.name != "internals.py")
    assert [path.name for path in files if re.search(pattern, path.read_text("utf-8"))] == []
