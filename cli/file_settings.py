"""Saying so where `ictool.yaml` does not do what its reader would think."""

import os
from dataclasses import replace
from pathlib import Path

import typer

from ic_tool.commands.settings import Settings
from ic_tool.core.messages import Doubt, Message, doubt

from .config_file import WAS_NAMED


def with_all_gates(context: typer.Context, settings: Settings) -> Settings:
    """A flag replaces its key and its variable, but a gate that was set anywhere must hold."""
    gates = (
        *(context.default_map or {}).get("require", ()),
        *os.environ.get("ICTOOL_REQUIRE", "").split(),
        *settings.require,
    )
    return replace(settings, require=tuple({"".join(gate.lower().split()): gate for gate in gates}.values()))


def is_from_a_found_file(context: typer.Context, name: str) -> bool:
    """Whether a value comes from an ictool.yaml that nobody named, which may be a stranger's."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "DEFAULT_MAP" and not context.meta.get(WAS_NAMED)


def uncalibrated_models(context: typer.Context, settings: Settings, models: list[Path]) -> list[Message]:
    """One file serves `calibrate` and `evaluate`, and its model is the one that `calibrate` reads."""
    from ic_tool.commands.destinations import as_paths, calibrated_path

    source = context.get_parameter_source("model")
    if not models or settings.scores or source is None or source.name == "COMMANDLINE":
        return []
    origin = _file(context) if source.name == "DEFAULT_MAP" else "ICTOOL_MODEL"
    measured = as_paths([*models, *([settings.baseline] if settings.baseline else [])])
    return [
        doubt(
            Doubt.SETTINGS,
            f"{model}, which {origin} names, is the uncalibrated model, and these figures and gates are its own. "
            f"For the calibrated one, run `ictool {context.info_name} {calibrated}`. Name {model} to confirm it.",
        )
        for model in as_paths(models)
        if (calibrated := calibrated_path(model)).exists() and calibrated not in measured
    ]


def _file(context: typer.Context) -> str:
    return str(context.params.get("config") or "ictool.yaml")
