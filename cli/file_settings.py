"""Saying so where `ictool.yaml` does not do what its reader would think."""

from pathlib import Path

import typer

from ic_tool.commands.settings import Settings
from ic_tool.core.messages import Message, warning


def dropped_gates(context: typer.Context, settings: Settings) -> list[Message]:
    """`--require` replaces the file's gates, as every flag replaces its key."""
    in_file = (context.default_map or {}).get("require", ())
    dropped = [gate for gate in in_file if _bare(gate) not in map(_bare, settings.require)]
    if not dropped:
        return []
    return [
        warning(
            f"--require replaces the gates of {_file(context)}, so only {', '.join(settings.require)} counts, and "
            f"not {', '.join(dropped)}. Repeat those with --require, or move every gate into the file."
        )
    ]


def uncalibrated_models(context: typer.Context, settings: Settings, models: list[Path]) -> list[Message]:
    """One file serves `calibrate` and `evaluate`, and its model is the one that `calibrate` reads."""
    from ic_tool.commands.destinations import as_paths, calibrated_path

    source = context.get_parameter_source("model")
    if not models or settings.scores or source is None or source.name == "COMMANDLINE":
        return []
    origin = _file(context) if source.name == "DEFAULT_MAP" else "ICTOOL_MODEL"
    measured = as_paths([*models, *([settings.baseline] if settings.baseline else [])])
    return [
        warning(
            f"{model}, which {origin} names, is the uncalibrated model, and these figures and gates are its own. "
            f"For the calibrated one, run `ictool {context.info_name} {calibrated}`. Name {model} to confirm it."
        )
        for model in as_paths(models)
        if (calibrated := calibrated_path(model)).exists() and calibrated not in measured
    ]


def _file(context: typer.Context) -> str:
    return str(context.params.get("config") or "ictool.yaml")


def _bare(gate: str) -> str:
    return "".join(gate.lower().split())
