"""Where outputs go, checked before any work is done."""

import os
from collections.abc import Sequence
from pathlib import Path

from ic_tool.checkpoints.calibration_file import calibration_path
from ic_tool.commands.settings import Settings
from ic_tool.core.drafts import clear_abandoned_drafts, stays_half_replaced
from ic_tool.core.errors import InputError
from ic_tool.core.hub_names import hub_name_of, is_hub_name
from ic_tool.core.messages import Messages
from ic_tool.integrations.hub import download

TELLING_SUFFIXES = {".safetensors", ".pt2", ".onnx"}  # loaders go by these


def as_paths(models: Path | str | Sequence[Path | str]) -> list[Path]:
    paths = [Path(model) for model in ([models] if isinstance(models, Path | str) else models)]
    if not paths:
        raise InputError('No model was given. Name one, or set "model" in ictool.yaml.')
    return [path.resolve() if path.name in ("", "..") else path for path in paths]


def model_path(model: Path | str) -> Path:
    """A hub name becomes its folder in the hub's cache."""
    name = Path(model).as_posix()
    if is_hub_name(name):
        return download(name)
    if stays_half_replaced(path := as_paths(model)[0]):
        raise InputError(
            f"{path}: another run is replacing it, or was killed while it did, so its files may not belong together. "
            "Wait for that run, or run it again with --force."
        )
    return path


def side_files(settings: Settings, figure: Path | None = None) -> list[Path]:
    """The outputs that are no model."""
    return [
        Path(each)
        for each in (*settings.report, settings.predictions, settings.curves, settings.changes, figure)
        if each
    ]


def calibrated_path(model: Path) -> Path:
    """model.pt becomes model.calibrated.pt, and model.pth.tar model.calibrated.pth.tar."""
    if name := hub_name_of(model):  # in the working folder: the cache is not ours to write to
        return Path(f"{name.rpartition('/')[2]}.calibrated")
    if model.is_dir():
        return model.with_name(f"{model.name}.calibrated")
    suffix = "".join(model.suffixes[-2:]) if model.name.endswith((".pth.tar", ".pt.tar")) else model.suffix
    return model.with_name(f"{model.name.removesuffix(suffix)}.calibrated{suffix}")


def model_destinations(
    models: Sequence[Path], output: Path | str | None, force: bool, others: Sequence[Path] = ()
) -> list[Path]:
    """`output` is a folder to write into if there are several models, or if it is one and the model is a file.

    `others` are the run's other outputs, which may lie in that folder.
    """
    inner = {each.resolve() for each in others}
    is_folder = output is not None and (
        Path(output).is_dir() or any(Path(output).resolve() in each.parents for each in inner)
    )
    if output is None:
        destinations = [calibrated_path(model) for model in models]
    elif len(models) > 1 or (is_folder and not models[0].is_dir()):
        names = [calibrated_path(model).name for model in models]
        distinct = len(set(names)) == len(names)
        destinations = [Path(output, name if distinct else f"{place}-{name}") for place, name in enumerate(names, 1)]
    else:
        destinations = as_paths(output)
    for model, destination in zip(models, destinations, strict=True):
        clear_abandoned_drafts(destination.parent)  # a killed run may have left a folder half replaced
        refuse_overwriting(destination, models)
        if model.is_dir() and destination.resolve().is_relative_to(model.resolve()):
            raise InputError(f"{destination}: is inside {model}, and the input is never written to. Choose another -o.")
        if destination.suffix != model.suffix and {destination.suffix, model.suffix} & TELLING_SUFFIXES:
            raise InputError(
                f"{destination}: would be in the format of {model}, since ictool converts nothing, and loaders go by "
                f'the suffix. End the name in "{model.suffix}".'
            )
        # A run that was stopped has left its reports there.
        is_free = destination.is_dir() and all(
            each.resolve() in inner for each in destination.rglob("*") if not each.is_dir()
        )
        if destination.is_dir() and not (
            is_free or calibration_path(destination).exists() or _is_copy(destination, model)
        ):
            raise InputError(f"{destination}: is a folder that ictool did not write. Remove it, or choose another -o.")
        check_new(destination, models, force or is_free)
        check_new(calibration_path(destination), models, force)
    return destinations


def check_new(destination: Path, inputs: Sequence[Path], force: bool) -> None:
    clear_abandoned_drafts(destination.parent)
    refuse_overwriting(destination, inputs)
    if os.path.lexists(destination) and not force:
        raise InputError(f"{destination}: exists already. Pass --force to replace it, or choose another -o.")
    check_writable(destination)


def _is_copy(folder: Path, model: Path) -> bool:
    """It holds the model's files and no others, as one that `fold --undo` wrote does."""
    names = [path.relative_to(folder) for path in folder.rglob("*")]
    return bool(names) and model.is_dir() and all((model / name).exists() for name in names)


def note_older_outputs(destinations: Sequence[Path], messages: Messages) -> None:
    for destination in destinations:
        if destination.exists():
            messages.note(
                f"{destination}: is from an earlier run, and these figures are not its own: this run failed, and "
                "wrote no model. Remove it, so that it is not shipped by mistake."
            )


def refuse_overwriting(destination: Path, inputs: Sequence[Path]) -> None:
    """Even with --force, and under another name for the same file."""
    if not destination.exists():
        return
    target = destination.resolve()
    for source in inputs:
        if source.exists() and (destination.samefile(source) or source.resolve().is_relative_to(target)):
            raise InputError(
                f"{destination}: would replace {source}, and an input is never written to. Choose another name."
            )


def refuse_repeats(destinations: Sequence[Path]) -> None:
    resolved = [destination.resolve() for destination in destinations]
    for destination, target in zip(destinations, resolved, strict=True):
        if resolved.count(target) > 1:
            raise InputError(f"{destination}: two outputs would both be written there. Give each a name of its own.")


def check_writable(destination: Path, *, in_place: bool = False) -> None:
    """`in_place` is for a file that is added to, and so needs no draft beside it."""
    try:
        exists = destination.exists()
    except OSError as error:
        raise InputError(f"{destination}: cannot be written ({error.strerror}). Choose another name.") from error
    folder = next(parent for parent in destination.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(destination if in_place and exists else folder, os.W_OK):
        cause = "permission denied" if folder.is_dir() else f"{folder} is a file"
        raise InputError(f"{destination}: cannot be written ({cause}). Choose another folder.")
