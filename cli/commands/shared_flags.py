"""The flags that are fields of `Settings`, in the groups in which commands take them."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from ic_tool.commands.settings import Settings
from ic_tool.core.choices import EnsembleLoss, Exif, FitSplit, Interpolation, ScoreKind, Solver, Split, Task
from ic_tool.fit.methods import MODES

from .. import options as o

Command = Callable[..., None]
_BY_NAME = inspect.Parameter.KEYWORD_ONLY


class Flag(NamedTuple):
    kind: Any
    panel: str
    text: str
    value: str | Iterable[str] = ""  # a metavar, or the choices. Settings checks those, and suggests the nearest

    def parameter(self, name: str) -> inspect.Parameter:
        words = [] if isinstance(self.value, str) else list(map(str, self.value))
        complete: Any = {"autocompletion": lambda incomplete: [each for each in words if each.startswith(incomplete)]}
        are_named = all(word in self.text for word in words)
        metavar = ("NAME" if are_named else " | ".join(words)) if words else str(self.value)
        default = getattr(Settings, name)
        option = o.option(f"--{name.replace('_', '-')}", self.panel, self.text, metavar, **complete if words else {})
        plain = None if default == () else str(default) if isinstance(default, str) else default
        return inspect.Parameter(name, _BY_NAME, default=plain, annotation=Annotated[self.kind | None, option])


CACHE = {
    "cache_dir": Flag(Path, "Running", "Where features are cached.", "FOLDER"),
    "cache_size": Flag(str, "Running", "The cache's bound.", "SIZE"),
}
WARNINGS = {
    "accept": Flag(list[str], "Scoring", "Go on despite this doubt. Repeatable.", "NAME"),
    "fail_on_warning": Flag(bool, "Scoring", "Exit 1 on any open doubt or undecided gate."),
}
COLUMNS = {
    "target": Flag(str, "Data", "A table's column of labels.", "COLUMN"),
    "features": Flag(str, "Data", "Its input columns, in the model's order.", "A,B"),
    "text": Flag(str, "Data", "Its column of text, or a pair.", "A[,B]"),
    "classes": Flag(str, "Data", "The classes, in the model's order.", "A,B"),
}
MODEL = {
    "arch": Flag(str, "Model", "Its network: a name, timm:NAME or file.py:callable.", "ARCH"),
    "arch_arg": Flag(list[str], "Model", "An argument for it. Repeatable.", "KEY=VALUE"),
    "weights": Flag(str, "Model", "Which copy of the weights, such as the EMA one.", "KEY"),
    "head": Flag(str, "Model", "A last layer or an output's key, where there are several.", "LAYER"),
}
PREPROCESSING = {
    "normalize": Flag(str, "Data", "imagenet, cifar10, half, none, ... or MEAN:STD.", "NAME"),
    "resize": Flag(str, "Data", "The shorter side, or HEIGHTxWIDTH.", "SIZE"),
    "crop": Flag(str, "Data", "A centre crop, after the resize.", "SIZE"),
    "interpolation": Flag(str, "Data", "How images are resized.", Interpolation),
    "exif": Flag(str, "Data", "Whether production turns photos upright by their tag.", Exif),
    "tokenizer": Flag(str, "Data", "A folder or a hub name; by default the model's own.", "NAME_OR_FOLDER"),
    "max_length": Flag(int, "Data", "Cut texts to this many tokens.", "N"),
}
HEAD_LOOKUP = {
    **MODEL,
    "input_shape": Flag(str, "Model", "One row's shape, as in 3,224,224.", "SHAPE"),
    **COLUMNS,
    **PREPROCESSING,
    **WARNINGS,
}
FITTING = {
    "mode": Flag(str, "Fitting", f"One of {', '.join(MODES)}.", MODES),
    "l2": Flag(str, "Fitting", "The pull toward the original head; auto selects it.", "X"),
    "no_temperature": Flag(bool, "Fitting", "Fit no temperature after the refit."),
    "fit_split": Flag(str, "Fitting", "The rows to fit on.", FitSplit),
    "use_training_rows": Flag(bool, "Fitting", "Run them all, even if they look memorised."),
    "batchnorm": Flag(bool, "Fitting", "Also try BatchNorm statistics estimated afresh."),
    "solver": Flag(str, "Fitting", "sgd is the paper's procedure.", Solver),
    "epochs": Flag(int, "Fitting", "For --solver sgd.", "N"),
    "lr": Flag(float, "Fitting", "For --solver sgd.", "X"),
    "sgd_batch_size": Flag(int, "Fitting", "For --solver sgd.", "ROWS"),
    "ensemble_loss": Flag(str, "Fitting", "Another name for --loss log or brier.", EnsembleLoss),
    "dry_run": Flag(bool, "Output", "Report, but write no model."),
}
GATES = {
    "require": Flag(list[str], "Scoring", "A gate: 'ece<=0.03', 'nll<=baseline'. Repeatable.", "GATE"),
    "strict": Flag(bool, "Scoring", "A gate must hold over its whole interval."),
}
PREDICTORS = {
    "split": Flag(str, "Scoring", "The rows to score; by default test.", Split),
    "all_rows": Flag(bool, "Scoring", "Also score rows that a calibration was fitted on."),
    "mc_dropout": Flag(str, "Scoring", "Average passes with dropout on: 25, or 1,2,5,25.", "PASSES"),
}
DEPLOYMENT = {
    "group": Flag(str, "Deployment", "Keep its rows together, as a patient's; or none.", "COLUMN"),
    "time": Flag(str, "Deployment", "Earlier rows fit, and the latest report.", "COLUMN"),
    "sample_weight": Flag(str, "Deployment", "Each row's weight in every fit and figure.", "COLUMN"),
    "prior": Flag(str, "Deployment", "Production's class shares; or rows, or estimate.", "SHARES"),
    "unlabeled": Flag(str, "Deployment", "Production's inputs, for --prior estimate or --batchnorm.", "SOURCE"),
    "threshold": Flag(float, "Deployment", "The probability at which you decide today.", "P"),
    "loss": Flag(
        str,
        "Deployment",
        "As trained: squared, absolute, quantile:0.1,0.9, gaussian. For a temperature: log, brier.",
        "LOSS",
    ),
}
RUN = {
    **MODEL,
    "scores": Flag(str, "Model", "The data holds logits, probabilities or values.", ScoreKind),
    "task": Flag(str, "Model", "Inferred where there is no doubt.", Task),
    **COLUMNS,
    **PREPROCESSING,
    "ignore": Flag(str, "Data", "The label that stands for none, such as 255.", "LABEL"),
    "limit": Flag(int, "Data", "Use a seeded sample of each split.", "ROWS"),
    "seed": Flag(int, "Data", "For splits, samples and dropout.", "N"),
    **DEPLOYMENT,
    "baseline": Flag(Path, "Scoring", "A model to compare with, row by row.", "MODEL"),
    "allow_mismatch": Flag(bool, "Scoring", "Go on though the labels or units look wrong."),
    "ensemble": Flag(bool, "Scoring", "Treat the models as one mixture."),
    "bins": Flag(int, "Scoring", "For ECE and the diagrams.", "N"),
    "by": Flag(str, "Scoring", "Slice the figures by class, or by a table's column.", "COLUMN"),
    **WARNINGS,
    "device": Flag(str, "Running", "auto, cpu, cuda, cuda:1 or mps.", "DEVICE"),
    "batch_size": Flag(int, "Running", "For the forward pass; by default chosen.", "ROWS"),
    "workers": Flag(int, "Running", "Workers that decode images ahead.", "N"),
    "max_memory": Flag(str, "Running", "Past this, features go to disk. As in 4GiB.", "SIZE"),
    **CACHE,
    "no_cache": Flag(bool, "Running", "Neither read nor write cached features."),
    "report": Flag(list[Path], "Output", "A .html, .md, .json or JUnit .xml. Repeatable.", "FILE"),
    "predictions": Flag(Path, "Output", "Save each row's output.", "FILE"),
    "curves": Flag(Path, "Output", "Plot figures against epochs, passes or members.", "FILE"),
    "changes": Flag(Path, "Output", "Plot how confidence changed between two predictors.", "FILE"),
    "examples": Flag(int, "Output", "Put so many of the worst images in the HTML.", "N"),
}


def with_settings(*groups: dict[str, Flag]) -> Callable[[Command], Command]:
    """Give a command these flags and `--config`. It receives them gathered, as its parameter `settings`."""
    flags = {name: flag for group in groups for name, flag in group.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def parsed(config: object, help_all: object = None, **values: Any) -> None:
            settings = Settings(**{name: values.pop(name) for name in flags})
            command(settings=settings, **values)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        added = [flag.parameter(name) for name, flag in flags.items()]
        parameters = [*own, *added, inspect.Parameter("config", _BY_NAME, default=None, annotation=o.Config)]
        if RUN.keys() <= flags.keys():
            parameters.append(inspect.Parameter("help_all", _BY_NAME, default=False, annotation=o.HelpAll))
        parsed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        parsed.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsed

    return decorate
