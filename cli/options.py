"""Every flag, declared once. A parameter's name is its key in `ictool.yaml`, and in `Settings`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ic_tool.core.choices import EnsembleLoss, FitSplit, Interpolation, Solver, Split, Task
from ic_tool.core.errors import InputError
from ic_tool.fit.methods import MODES

from .config_file import load_config

_MODEL, _DATA, _FIT, _SCORE, _RUN, _OUTPUT = "Model", "Data", "Fitting", "Scoring", "Running", "Output"


def _option(flags: str, panel: str, text: str, metavar: str = " ", *, variable: bool = True, **more: Any) -> Any:
    name = flags.split()[-1].lstrip("-").replace("-", "_").upper()
    envvar = f"ICTOOL_{name}" if variable else None
    return typer.Option(
        *flags.split(), help=text, metavar=metavar, rich_help_panel=panel, envvar=envvar, show_envvar=False, **more
    )


def _choice(flags: str, panel: str, text: str, choices: Any, metavar: str) -> Any:
    """Checked by Settings, whose error suggests the nearest word."""
    words = [str(choice) for choice in choices]

    def complete(incomplete: str) -> list[str]:
        return [word for word in words if word.startswith(incomplete)]

    return _option(flags, panel, f"{text} One of: {', '.join(words)}.", metavar, autocompletion=complete)


def required_data(data: str | None) -> str:
    if not data:
        raise InputError(
            'No data was given. Pass --data (a name, a file, a folder or a spec), or set "data" in ictool.yaml.'
        )
    return data


Models = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="MODEL", help="Checkpoint files or model folders.", envvar="ICTOOL_MODEL", show_envvar=False
    ),
]
OneModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A checkpoint file or a model folder.")]

Arch = Annotated[
    str | None,
    _option(
        "--arch",
        _MODEL,
        "The network for a state dict: a name, timm:NAME, file.py:callable or module:callable.",
        "ARCH",
    ),
]
ArchArg = Annotated[list[str] | None, _option("--arch-arg", _MODEL, "An argument for it. Repeatable.", "KEY=VALUE")]
Weights = Annotated[str | None, _option("--weights", _MODEL, "Which copy of the weights, such as the EMA one.", "KEY")]
HeadName = Annotated[str | None, _option("--head", _MODEL, "The last layer, where there are several.", "LAYER")]
TaskName = Annotated[str | None, _choice("--task", _MODEL, "Inferred where there is no doubt.", Task, "TASK")]
InputShape = Annotated[str | None, _option("--input-shape", _MODEL, "One row's shape, as in 3,224,224.", "SHAPE")]
Trust = Annotated[bool, _option("--trust", _MODEL, "Load a pickle that runs code.", variable=False)]

Data = Annotated[
    str | None, _option("--data", _DATA, "A name such as cifar10, a file, a folder or a YAML spec.", "SPEC")
]
Normalize = Annotated[
    str | None, _option("--normalize", _DATA, "imagenet, cifar10, half, none, ... or MEAN:STD.", "NAME")
]
Resize = Annotated[str | None, _option("--resize", _DATA, "The shorter side, or HEIGHTxWIDTH.", "SIZE")]
Crop = Annotated[str | None, _option("--crop", _DATA, "A centre crop, after the resize.", "SIZE")]
InterpolationName = Annotated[
    str | None, _choice("--interpolation", _DATA, "How images are resized.", Interpolation, "NAME")
]
TokenizerName = Annotated[
    str | None, _option("--tokenizer", _DATA, "A folder or a hub name; by default the model's own.", "NAME_OR_FOLDER")
]
MaxLength = Annotated[int | None, _option("--max-length", _DATA, "Cut texts to this many tokens.", "N")]
Limit = Annotated[int | None, _option("--limit", _DATA, "Use a seeded sample of each split.", "ROWS")]
Seed = Annotated[int, _option("--seed", _DATA, "For splits, samples and dropout.", "N")]

ModeName = Annotated[str, _choice("--mode", _FIT, "What is refitted.", MODES, "MODE")]
L2 = Annotated[
    str, _option("--l2", _FIT, "The pull toward the original head; auto chooses it on validation rows.", "X")
]
NoTemperature = Annotated[bool, _option("--no-temperature", _FIT, "Fit no temperature after the refit.")]
FitSplitName = Annotated[str | None, _choice("--fit-split", _FIT, "The rows to fit on.", FitSplit, "SPLIT")]
UseTrainingRows = Annotated[bool, _option("--use-training-rows", _FIT, "Run them all, even if they look memorised.")]
AllowMismatch = Annotated[bool, _option("--allow-mismatch", _FIT, "Go on though the labels or units look wrong.")]
SolverName = Annotated[str, _choice("--solver", _FIT, "sgd is the paper's procedure.", Solver, "SOLVER")]
Epochs = Annotated[int, _option("--epochs", _FIT, "For --solver sgd.", "N")]
LearningRate = Annotated[float | None, _option("--lr", _FIT, "For --solver sgd.", "X")]
SgdBatchSize = Annotated[int | None, _option("--sgd-batch-size", _FIT, "For --solver sgd.", "ROWS")]
EnsembleLossName = Annotated[
    str, _choice("--ensemble-loss", _FIT, "What an ensemble's temperature minimises.", EnsembleLoss, "LOSS")
]

SplitName = Annotated[str | None, _choice("--split", _SCORE, "The rows to score; by default test.", Split, "SPLIT")]
AllRows = Annotated[bool, _option("--all-rows", _SCORE, "Also score rows that a calibration was fitted on.")]
Ensemble = Annotated[bool, _option("--ensemble", _SCORE, "Treat the models as one mixture.")]
McDropout = Annotated[
    str | None, _option("--mc-dropout", _SCORE, "Average passes with dropout on: 25, or 1,2,5,25.", "PASSES")
]
Baseline = Annotated[Path | None, _option("--baseline", _SCORE, "A model to compare with, row by row.", "MODEL")]
Bins = Annotated[int, _option("--bins", _SCORE, "For ECE and the diagrams.", "N")]
By = Annotated[str | None, _option("--by", _SCORE, "Slice the figures by class, or by a table's column.", "COLUMN")]
Require = Annotated[
    list[str] | None,
    _option("--require", _SCORE, "A gate, such as 'ece<=0.03' or 'nll<=baseline'. Repeatable.", "GATE"),
]
Strict = Annotated[bool, _option("--strict", _SCORE, "Fail a gate that the rows cannot decide.")]
FailOnWarning = Annotated[bool, _option("--fail-on-warning", _SCORE, "Exit 1 after any warning, and write no model.")]

Device = Annotated[str, _option("--device", _RUN, "auto, cpu, cuda, cuda:1 or mps.", "DEVICE")]
BatchSize = Annotated[int | None, _option("--batch-size", _RUN, "For the forward pass; by default chosen.", "ROWS")]
Workers = Annotated[int | None, _option("--workers", _RUN, "Workers that decode images ahead.", "N")]
MaxMemory = Annotated[str | None, _option("--max-memory", _RUN, "Past this, features go to disk. As in 4GiB.", "SIZE")]
CacheDir = Annotated[Path | None, _option("--cache-dir", _RUN, "Where features are cached.", "FOLDER")]
CacheSize = Annotated[str, _option("--cache-size", _RUN, "The cache's bound.", "SIZE")]
NoCache = Annotated[bool, _option("--no-cache", _RUN, "Neither read nor write cached features.")]
Config = Annotated[
    Path | None,
    _option("--config", _RUN, "Settings; by default ./ictool.yaml.", "FILE", is_eager=True, callback=load_config),
]

Output = Annotated[Path | None, _option("-o --output", _OUTPUT, "Where to write it.", "PATH", variable=False)]
Figure = Annotated[
    Path | None, _option("-o --output", _OUTPUT, "Draw to a .png, .svg or .pdf.", "FILE", variable=False)
]
Force = Annotated[bool, _option("--force", _OUTPUT, "Replace an output that exists.", variable=False)]
DryRun = Annotated[bool, _option("--dry-run", _OUTPUT, "Report, but write no model.")]
Reports = Annotated[
    list[Path] | None, _option("--report", _OUTPUT, "A .html, .md, .json or JUnit .xml. Repeatable.", "FILE")
]
PredictionsFile = Annotated[Path | None, _option("--predictions", _OUTPUT, "Save each row's output.", "FILE")]
Curves = Annotated[Path | None, _option("--curves", _OUTPUT, "Plot figures against epochs, passes or members.", "FILE")]
Changes = Annotated[
    Path | None, _option("--changes", _OUTPUT, "Plot how confidence changed between two predictors.", "FILE")
]
Json = Annotated[bool, _option("--json", _OUTPUT, "Print one JSON object, and nothing else.")]
Quiet = Annotated[bool, _option("-q --quiet", _OUTPUT, "Show no progress.")]
Verbose = Annotated[bool, _option("-v --verbose", _OUTPUT, "Show every figure and candidate.")]
