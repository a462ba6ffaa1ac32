"""Every setting, once, under its flag's name. This is also the schema of `ictool.yaml`. Free of torch."""

# ruff: noqa: RUF009 (each call gives a field)

import math
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ic_tool.commands import notation
from ic_tool.commands.setting import Setting, flag_of, setting
from ic_tool.core.choices import EnsembleLoss, Exif, FitSplit, Interpolation, ScoreKind, Solver, Split, Task
from ic_tool.core.decision import parse_decision
from ic_tool.core.deployment import parse_ignore, parse_loss, parse_prior
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt
from ic_tool.fit.methods import MODES

Names = int | str | tuple[bool | int | float | str, ...] | None  # several in one text have commas between them
File = Path | str | None

# The commands that take a setting.
_FIT, _SCORE, _GATE = "calibrate", "evaluate reliability", "calibrate evaluate"
_RUN = f"{_FIT} {_SCORE}"
_FEED = f"{_RUN} predict"
_LOOKUP, _CACHE = f"{_FEED} inspect fold", f"{_RUN} cache"
_COUNT = (1, 2**31)
_model, _data = (partial(setting, panel=each, commands=_LOOKUP) for each in ("Model", "Data"))
_fitting = partial(setting, panel="Fitting", commands=_FIT)
_running = partial(setting, panel="Running", commands=_FEED)
_deployment, _scoring, _output = (
    partial(setting, panel=each, commands=_RUN) for each in ("Deployment", "Scoring", "Output")
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A command reads those that concern it."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    scores: ScoreKind | str | None = _model(
        None, "The data holds logits, probabilities, values or detections.", ScoreKind, commands=_FEED
    )
    arch: str | None = _model(None, "Its network: a name, timm:NAME or file.py:callable.", "ARCH")
    arch_arg: tuple[str, ...] = _model((), "An argument for it.", "KEY=VALUE", notation.parse_argument)
    weights: str | None = _model(None, "Which copy of the weights, such as the EMA one.", "KEY")
    head: str | None = _model(None, "A last layer or an output's key, of several.", "LAYER")
    task: Task | str | None = _model(None, "Inferred where there is no doubt.", Task, commands=_FEED)
    input_shape: int | str | None = _model(
        None, "One row's, as in 3,224,224.", "SHAPE", notation.parse_shape, commands="inspect fold"
    )

    target: Names = _data(None, "A table's column of labels.", "COLUMN")
    features: Names = _data(None, "Its input columns, in the model's order.", "A,B")
    text: Names = _data(None, "Its column of text, or a pair.", "A[,B]")
    classes: Names = _data(None, "The classes, in the model's order.", "A,B")
    prompt: str | None = _data(None, "For a language model, with {column} for a row's cell.", "TEXT", commands=_FEED)
    answers: Names = _data(None, "What it chooses from, in the labels' order.", "A,B", commands=_FEED)
    chat: bool = _data(False, "Put the prompt in the model's chat template.", commands=_FEED)
    normalize: str | None = _data(
        None, "imagenet, cifar10, half, none, ... or MEAN:STD.", "NAME", notation.parse_normalisation
    )
    resize: int | str | None = _data(
        None, "The shorter side, or HEIGHTxWIDTH.", "SIZE", partial(notation.parse_size, "--resize")
    )
    crop: int | str | None = _data(
        None, "A centre crop, after the resize.", "SIZE", partial(notation.parse_size, "--crop")
    )
    interpolation: Interpolation | str | None = _data(None, "How images are resized.", Interpolation)
    exif: Exif | str | None = _data(None, "Whether production turns photos upright by their tag.", Exif)
    align_corners: bool | str | None = _data(
        None, "How production enlarges coarse logits.", ("true", "false"), commands=_RUN
    )
    tokenizer: File = _data(None, "A folder or a hub name; by default the model's own.", "NAME_OR_FOLDER")
    max_length: int | None = _data(None, "Cut texts to this many tokens.", "N", bounds=(1, 2**20))
    ignore: int | str | tuple[int, ...] | None = _data(
        None, "The label that stands for none, such as 255.", "LABEL", parse_ignore, commands=_RUN
    )
    limit: int | None = _data(None, "Use a seeded sample of each split.", "ROWS", bounds=(1, math.inf), commands=_RUN)
    seed: int = _data(0, "For splits, samples and dropout.", "N", bounds=(0, 2**32 - 1), commands=_RUN)

    group: str | None = _deployment(None, "Keep its rows together, as a patient's; or none.", "COLUMN")
    time: str | None = _deployment(None, "Earlier rows fit, and the latest report.", "COLUMN")
    sample_weight: str | None = _deployment(None, "Each row's weight in every fit and figure.", "COLUMN")
    prior: float | str | tuple[float, ...] | None = _deployment(
        None, "Production's class shares; or rows, or estimate.", "SHARES", parse_prior
    )
    unlabeled: File = _deployment(None, "Production's inputs: for drift, --prior estimate or --batchnorm.", "SOURCE")
    threshold: float | None = _deployment(None, "The probability at which you decide today.", "P", commands=_FEED)
    decide: str | None = _deployment(
        None,
        "A rule for production: coverage=0.9, error=0.05, recall=0.9, cost=1:20, ...",
        "RULE",
        parse_decision,
        commands=_FEED,
    )
    loss: str | None = _deployment(
        None,
        "As trained: squared, absolute, quantile:0.1,0.9, gaussian. For a temperature: log, brier.",
        "LOSS",
        parse_loss,
    )

    mode: str = _fitting("auto", f"One of {', '.join(MODES)}.", MODES)
    l2: float | str = _fitting(
        "auto", "The pull toward the original head; auto selects it.", "X", notation.parse_penalty, (0, 1e30)
    )
    no_temperature: bool = _fitting(False, "Fit no temperature after the refit.")
    fit_split: FitSplit | str | None = _fitting(None, "The rows to fit on.", FitSplit)
    use_training_rows: bool = _fitting(False, "Run them all, even if they look memorised.")
    batchnorm: bool = _fitting(False, "Also try BatchNorm statistics estimated afresh.")
    solver: Solver | str = _fitting(Solver.EXACT, "sgd is the paper's procedure.", Solver)
    epochs: int = _fitting(100, "For --solver sgd.", "N", bounds=(1, 100_000))
    lr: float | None = _fitting(None, "For --solver sgd.", "X", bounds=(1e-30, 1e30))
    sgd_batch_size: int | None = _fitting(None, "For --solver sgd.", "ROWS", bounds=_COUNT)
    ensemble_loss: EnsembleLoss | str = _fitting(
        EnsembleLoss.LOG, "Another name for --loss log or brier.", EnsembleLoss
    )

    require: tuple[str, ...] = _scoring((), "A gate: 'ece<=0.03', 'nll<=baseline'.", "GATE", commands=_GATE)
    strict: bool = _scoring(False, "A gate must hold over its whole interval.", commands=_GATE)
    baseline: File = _scoring(None, "A model to compare with, row by row.", "MODEL")
    accept: tuple[str, ...] = _scoring((), "Go on despite this doubt.", Doubt, commands=_LOOKUP)
    allow_mismatch: bool = _scoring(False, "Go on though the labels or units look wrong.")
    fail_on_warning: bool = _scoring(False, "Exit 1 on any open doubt or undecided gate.", commands=_LOOKUP)
    split: Split | str | None = _scoring(None, "The rows to score; by default test.", Split, commands=_SCORE)
    all_rows: bool = _scoring(False, "Also score rows that a calibration was fitted on.", commands=_SCORE)
    ensemble: bool = _scoring(False, "Treat the models as one mixture.", commands=_FEED)
    mc_dropout: int | str | tuple[int, ...] | None = _scoring(
        None, "Average passes with dropout on: 25, or 1,2,5,25.", "PASSES", notation.parse_passes, commands=_SCORE
    )
    bins: int = _scoring(10, "For ECE and the diagrams.", "N", bounds=(1, 1000))
    by: tuple[str, ...] = _scoring((), "Slice the figures by class or by a column; A,B crosses two.", "COLUMN")

    device: str = _running("auto", "auto, cpu, cuda, cuda:1 or mps.", "DEVICE")
    batch_size: int | None = _running(None, "For the forward pass; by default chosen.", "ROWS", bounds=_COUNT)
    workers: int | None = _running(None, "Workers that decode images ahead.", "N", bounds=(0, 256))
    max_memory: int | str | None = _running(
        None, "Past this, features go to disk. As in 4GiB.", "SIZE", partial(notation.parse_bytes, "--max-memory")
    )
    cache_dir: File = _running(None, "Where features are cached.", "FOLDER", commands=_CACHE)
    cache_size: int | str = _running(
        "10GiB", "The cache's bound.", "SIZE", partial(notation.parse_bytes, "--cache-size"), commands=_CACHE
    )
    no_cache: bool = _running(False, "Neither read nor write cached features.")

    report: tuple[Path | str, ...] = _output((), "A .html, .md, .json or JUnit .xml.", "FILE")
    predictions: File = _output(None, "Save each row's output.", "FILE")
    curves: File = _output(None, "Plot figures against epochs, passes or members.", "FILE")
    changes: File = _output(None, "Plot how confidence changed between two predictors.", "FILE")
    examples: int = _output(0, "Put so many of the worst images or texts in the HTML.", "N", bounds=(0, 100))
    dry_run: bool = _output(False, "Report, but write no model.", commands=_FIT)

    def __post_init__(self) -> None:
        for name, declared in SETTINGS.items():
            value, check = getattr(self, name), partial(declared.checked, flag_of(name))
            if getattr(Settings, name) == ():
                several = value if isinstance(value, list | tuple | set) else [value] * (value is not None)
                several = [word for each in several for word in str(each).split(",")] if name == "accept" else several
                value = tuple(map(check, several))
            elif name in COLUMN_NAMES:
                value = notation.parse_names(flag_of(name), value)
            elif value is not None:
                value = check(value)
            object.__setattr__(self, name, value)
        if self.features and self.text:
            raise InputError("--features and --text: each names the model's input. Give one of them.")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold {self.threshold:g}: must be a probability above 0 and below 1, as in 0.3.")

    def parsed(self, name: str) -> Any:
        """None for a setting that was left open, or that there is not."""
        value, parse = getattr(self, name, None), name in SETTINGS and SETTINGS[name].parse
        return parse(value) if parse and value is not None else value


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}
COLUMN_NAMES = ("target", "features", "text", "classes", "answers")
