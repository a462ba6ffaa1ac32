import pytest
import torch
from torch import nn

from ic_tool.networks.catalogue import NETWORKS, input_shape, recognise_network


def shapes_of(network):
    return {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}


def count(network, kinds):
    return sum(isinstance(layer, kinds) for layer in network.modules())


@pytest.mark.parametrize(
    ("name", "parameters", "weighted", "dropouts", "batch_norms"),
    [
        ("housing", 993, 5, 3, 0),
        ("shipment", 14_689, 5, 3, 0),
        ("poker", 3_674, 4, 1, 2),
        ("cifar10-shallow", 63_466, 9, 4, 4),
        ("smallnet", 1_297_028, 6, 3, 0),
        ("bignet", 15_032_868, 15, 9, 13),
        ("cifar-resnet20", 269_722, 20, 0, 19),
        ("cifar-resnet110", 1_727_962, 110, 0, 109),
    ],
)
def test_networks_have_the_documented_layers_and_parameters(name, parameters, weighted, dropouts, batch_norms):
    network = NETWORKS[name]()
    assert sum(each.numel() for each in network.parameters()) == parameters
    assert count(network, (nn.Linear, nn.Conv2d)) == weighted
    assert count(network, nn.Dropout) == dropouts
    assert count(network, (nn.BatchNorm1d, nn.BatchNorm2d)) == batch_norms


VARIANTS = [
    *((name, {}) for name in NETWORKS if name != "bignet"),
    ("cifar-resnet20", {"num_classes": 100}),
    ("housing", {"inputs": 13, "outputs": 2, "concrete": True}),
    ("poker", {"inputs": 7, "num_classes": 1}),
    ("cifar10-shallow", {"concrete": True}),
    ("smallnet", {"width": 16, "num_classes": 16, "concrete": True}),
    ("bignet", {"width": 16}),
    ("bignet", {"width": 4, "concrete": True}),
]


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_keys_and_shapes_give_back_the_name_and_arguments(name, arguments):
    network = NETWORKS[name](**arguments).eval()
    assert recognise_network(shapes_of(network)) == (name, arguments)
    assert network(torch.randn(2, *input_shape(name, arguments))).ndim == 2


def test_a_network_with_one_tensor_more_or_reshaped_is_not_recognised():
    shapes = shapes_of(NETWORKS["cifar-resnet20"]())
    assert recognise_network({**shapes, "layer2.0.shortcut.0.weight": (32, 16, 1, 1)}) is None
    assert recognise_network({**shapes, "layer3.2.conv2.weight": (64, 64, 5, 5)}) is None
    assert recognise_network({"hidden.0.weight": (32, 0), "head.weight": (1, 4)}) is None


def test_recognising_leaves_the_random_generator_alone():
    shapes = shapes_of(NETWORKS["poker"]())
    before = torch.get_rng_state()
    recognise_network(shapes)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("name", "arguments"), [("cifar-resnet20", {}), ("smallnet", {"width": 4, "concrete": True})])
def test_scripted_traced_and_exported_copies_give_the_same_outputs(name, arguments):
    network, images = NETWORKS[name](**arguments).eval(), torch.randn(2, 3, 32, 32)
    copies = (
        torch.jit.script(network),
        torch.jit.trace(network, images),
        torch.export.export(network, (images,)).module(),
    )
    for copy in copies:
        torch.testing.assert_close(copy(images), network(images))
