"""Groups of flags that several commands take, so that each group is listed once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from ic_tool.commands.settings import Settings

from .. import options as o

Command = Callable[..., None]

MODEL: dict[str, Any] = {"arch": o.Arch, "arch_arg": o.ArchArg, "weights": o.Weights, "head": o.HeadName}
PREPROCESSING: dict[str, Any] = {
    "normalize": o.Normalize,
    "resize": o.Resize,
    "crop": o.Crop,
    "interpolation": o.InterpolationName,
    "tokenizer": o.TokenizerName,
    "max_length": o.MaxLength,
}
HEAD_LOOKUP: dict[str, Any] = {
    **MODEL,
    "input_shape": o.InputShape,
    **PREPROCESSING,
    "fail_on_warning": o.FailOnWarning,
}
FITTING: dict[str, Any] = {
    "mode": o.ModeName,
    "l2": o.L2,
    "no_temperature": o.NoTemperature,
    "fit_split": o.FitSplitName,
    "use_training_rows": o.UseTrainingRows,
    "allow_mismatch": o.AllowMismatch,
    "solver": o.SolverName,
    "epochs": o.Epochs,
    "lr": o.LearningRate,
    "sgd_batch_size": o.SgdBatchSize,
    "ensemble_loss": o.EnsembleLossName,
    "dry_run": o.DryRun,
}
GATES: dict[str, Any] = {"require": o.Require, "strict": o.Strict}
PREDICTORS: dict[str, Any] = {
    "split": o.SplitName,
    "all_rows": o.AllRows,
    "baseline": o.Baseline,
    "mc_dropout": o.McDropout,
}
RUN: dict[str, Any] = {
    **MODEL,
    "task": o.TaskName,
    **PREPROCESSING,
    "limit": o.Limit,
    "seed": o.Seed,
    "ensemble": o.Ensemble,
    "bins": o.Bins,
    "by": o.By,
    "fail_on_warning": o.FailOnWarning,
    "device": o.Device,
    "batch_size": o.BatchSize,
    "workers": o.Workers,
    "max_memory": o.MaxMemory,
    "cache_dir": o.CacheDir,
    "cache_size": o.CacheSize,
    "no_cache": o.NoCache,
    "report": o.Reports,
    "predictions": o.PredictionsFile,
    "curves": o.Curves,
    "changes": o.Changes,
}


def with_settings(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Give a command these flags and `--config`. It receives them gathered, as its parameter `settings`."""
    flags = {name: annotation for group in groups for name, annotation in group.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def parsed(config: object, **values: Any) -> None:
            settings = Settings(**{name: values.pop(name) for name in flags})
            command(settings=settings, **values)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        added = [_parameter(name, annotation, getattr(Settings, name)) for name, annotation in flags.items()]
        parameters = [*own, *added, _parameter("config", o.Config, None)]
        parsed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        parsed.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsed

    return decorate


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    plain = None if default == () else str(default) if isinstance(default, str) else default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=plain, annotation=annotation)
