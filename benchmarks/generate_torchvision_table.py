"""Write the table by which ictool recognises torchvision's classifiers. Run it when torchvision gains a model.

python -m benchmarks.generate_torchvision_table
"""

import json
from dataclasses import asdict
from pathlib import Path

import torchvision
from torch import nn

from ic_tool.backends.torch.construction import Uninitialised, construct
from ic_tool.integrations import torchvision_table
from ic_tool.integrations.torchvision_table import AUXILIARY_HEADS, Classifier, fingerprint


def describe(name: str) -> Classifier:
    with Uninitialised():
        module = construct(name, torchvision.models.get_model_builder(name), {})
    shapes = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}
    head = [key for key in shapes if key.endswith(".weight") and not key.startswith(AUXILIARY_HEADS)][-1]
    slot = head = head.removesuffix(".weight")
    parent = head.rpartition(".")[0]
    beside = [key for key in shapes if key.startswith(f"{parent}.") and not key.startswith(f"{head}.")]
    if parent and not beside and isinstance(module.get_submodule(head), nn.Linear):
        slot = parent
    transforms = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    return Classifier(head, slot, fingerprint(shapes, slot), transforms.crop_size[0])


def main() -> None:
    table = {name: describe(name) for name in torchvision.models.list_models(torchvision.models)}
    if len({entry.fingerprint for entry in table.values()}) < len(table):
        raise SystemExit("Two classifiers have the same keys and shapes, so the table cannot tell them apart.")
    lines = ",\n".join(f'  "{name}": {json.dumps(asdict(entry))}' for name, entry in table.items())
    Path(torchvision_table.__file__).with_suffix(".json").write_text(f"{{\n{lines}\n}}\n")
    print(f"{len(table)} classifiers of torchvision {torchvision.__version__}")


if __name__ == "__main__":
    main()
