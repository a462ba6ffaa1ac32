"""The commands behind each row of the papers' tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from reproduce.runner import Printed, Runner, Trained

PAPERS_OBJECTIVE = ("--l2", "0", "--no-temperature", "--dry-run")


@dataclass(frozen=True)
class Row:
    method: str
    result: Printed  # one entry of a command's "results"
    chosen: str | None = None  # by `auto`, which the papers do not have


def regression(name: str, runner: Runner) -> list[Row]:
    """Table III and figures 1 and 2 of the first paper."""
    model = runner.train(name)
    calibrated = _by_sgd(runner, model, "O")
    linear = runner.measure(f"{name}-linear", "calibrate", [model], "--mode", "linear", *PAPERS_OBJECTIVE)
    return [
        Row("Uncalibrated", calibrated["results"][0]),
        Row("IC", calibrated["results"][-1]),
        Row("Linear correction", linear["results"][-1]),
        _auto(runner, model),
    ]


def classification(name: str, runner: Runner) -> list[Row]:
    """Table IV and figures 3 to 6 of the first paper."""
    model = runner.train(name)
    affine, output = _by_sgd(runner, model, "A"), _by_sgd(runner, model, "O")
    temperature = runner.measure(f"{name}-T", "calibrate", [model], "--mode", "T", "--dry-run")
    return [
        Row("Uncalibrated", affine["results"][0]),
        Row("IC-A", affine["results"][-1]),
        Row("IC-O", output["results"][-1]),
        Row("Temperature", temperature["results"][-1]),
        _auto(runner, model),
    ]


def second_backbone(runner: Runner) -> list[Row]:
    return classification("vgg16" if runner.config("vgg16") else "resnet50", runner)


def overconfidence(name: str, runner: Runner) -> list[Row]:
    """Table 1 and every figure of the second paper."""
    members = [runner.train(name, seed) for seed in range(runner.members)]
    concrete = runner.train(f"{name}-concrete")

    def draw(title: str, models: list[Trained], *flags: object) -> Printed:
        figure = runner.figure(f"{name}-{title}")
        return runner.measure(f"{name}-{title}", "reliability", models, "-o", figure, *flags)

    size, changes, passes = (runner.figure(f"{name}-{title}") for title in ("members", "changes", "passes"))
    ensemble = draw("ensemble", members, "--ensemble", "--curves", size, "--changes", changes)
    sweep = draw("mc-dropout", members[:1], "--mc-dropout", ",".join(map(str, runner.passes)), "--curves", passes)
    learned = draw("concrete-dropout", [concrete], "--mc-dropout", runner.passes[-1])
    mixture = runner.measure(f"{name}-ensemble-auto", "calibrate", members, "--ensemble", "--force")
    by_brier = ("--ensemble", "--loss", "brier", "--dry-run")
    sharper = runner.measure(f"{name}-ensemble-brier", "calibrate", members, *by_brier)
    return [
        Row("Baseline", ensemble["results"][0]),
        Row("Ensemble", ensemble["results"][-1]),
        Row("MC Dropout", sweep["results"][-1]),
        Row("Concrete Dropout", learned["results"][-1]),
        _auto(runner, members[0], "Baseline, `auto`"),
        Row("Ensemble, `auto`", mixture["results"][-1], mixture["chosen"]),
        Row("Ensemble, `--loss brier`", sharper["results"][-1]),
        _auto(runner, concrete, "Concrete, one pass, `auto`"),
    ]


EXPERIMENTS: Mapping[str, Callable[[Runner], list[Row]]] = {
    "housing": partial(regression, "housing"),
    "shipment": partial(regression, "shipment"),
    "poker": partial(classification, "poker"),
    "cifar10-shallow": partial(classification, "cifar10-shallow"),
    "resnet18": partial(classification, "resnet18"),
    "vgg16": second_backbone,
    "smallnet": partial(overconfidence, "smallnet"),
    "bignet": partial(overconfidence, "bignet"),
}


def _by_sgd(runner: Runner, model: Trained, mode: str) -> Printed:
    name = f"{model.name}-IC-{mode}"
    procedure = ("--solver", "sgd", "--epochs", runner.calibration_epochs, "--curves", runner.figure(name))
    return runner.measure(name, "calibrate", [model], "--mode", mode, *procedure, *PAPERS_OBJECTIVE)


def _auto(runner: Runner, model: Trained, method: str = "`auto`") -> Row:
    calibrated = Trained(model.name, model.path.with_suffix(".auto.pt"), model.data)
    printed = runner.measure(f"{model.name}-auto", "calibrate", [model], "-o", calibrated.path, "--force")
    figure = runner.figure(f"{model.name}-auto")
    runner.measure(f"{model.name}-auto-figure", "reliability", [model, calibrated], "-o", figure)
    return Row(method, printed["results"][-1], printed["chosen"])
