"""Train the papers' networks, measure them with ictool's commands, and write the tables and figures."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ic_tool.core.errors import InputError, suggestion
from ic_tool.data.sources.named_sets import data_root
from reproduce.experiments import EXPERIMENTS
from reproduce.regression_data import write_housing, write_shipment
from reproduce.runner import CommandError, Runner
from reproduce.tables import markdown
from reproduce.toy import TOY_EXPERIMENTS, toy_runner, write_toy_data

ROOT = Path(__file__).parent.parent

FULL_SIZE = {
    "housing": "Housing",
    "shipment": "Shipment (stand-in: simulated)",
    "poker": "Poker",
    "cifar10-shallow": "CIFAR-10 shallow",
    "resnet18": "ResNet-18",
    "vgg16": "VGG-16",
    "smallnet": "SmallNet",
    "bignet": "BigNet",
}
STAND_INS = {
    **FULL_SIZE,
    "cifar10-shallow": "CIFAR-10 shallow (stand-in: 10 epochs)",
    "resnet18": "ResNet-18 (stand-in: 1 epoch)",
    "vgg16": "ResNet-50 (stand-in for VGG-16)",
    "smallnet": "SmallNet (stand-in: 10 epochs)",
    "bignet": "BigNet (stand-in: ¼ width, CIFAR-10)",
}
TOYS = {name: f"{name} (toy)" for name in TOY_EXPERIMENTS}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m reproduce", description=__doc__)
    parser.add_argument("experiments", nargs="*", help=f"some of {', '.join(EXPERIMENTS)}; by default all")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--full", action="store_true", help="the full-size configurations, in runs/full")
    size.add_argument("--toy", type=Path, nargs="?", const=ROOT / "runs" / "toy", metavar="FOLDER", help="made-up data")
    options = parser.parse_args(arguments)
    known = TOY_EXPERIMENTS if options.toy else tuple(EXPERIMENTS)
    for name in options.experiments:
        if name not in known:
            parser.error(f'there is no experiment "{name}". {suggestion(name, known)}')
    try:
        _reproduce(options.experiments or known, options.full, options.toy)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except CommandError as error:
        print("Stopped. Run the same command again to go on from here.", file=sys.stderr)
        return error.status
    return 0


def _reproduce(names: Sequence[str], full: bool, toy: Path | None) -> None:
    root = Path(os.path.relpath(ROOT))  # short, since paths name the models in figures
    configs = root / "sample_configs" / "train"
    if toy:
        os.environ["ICTOOL_DATA_ROOT"] = str(toy / "data")
        write_toy_data(toy / "data")
        runner, labels = toy_runner(configs, toy), TOYS
    elif full:
        runner, labels = Runner([configs / "full", configs], root / "runs" / "full"), FULL_SIZE
    else:
        runner, labels = Runner([configs], root / "runs"), STAND_INS

    tables = (toy or root) / "runs" / "data"
    if "housing" in names:
        write_housing(data_root() / "housing.csv", tables)
    if "shipment" in names:
        write_shipment(tables)

    text = markdown({name: EXPERIMENTS[name](runner) for name in names}, labels)
    (runner.folder / "tables.md").write_text(text, encoding="utf-8")
    print(text)
    print(f"Wrote {runner.folder / 'tables.md'}, and the figures in {runner.folder / 'figures'}.", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
