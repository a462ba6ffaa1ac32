"""`inspect`: what a checkpoint is, and what can be done with it."""

import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ic_tool.backends.torch.detector import NetworkDetector
from ic_tool.backends.torch.later_steps import later_steps
from ic_tool.backends.torch.model import stored_dtype
from ic_tool.backends.torch.readouts import OutputReadout, Readout
from ic_tool.checkpoints.calibration_file import read_calibration
from ic_tool.commands.destinations import model_path
from ic_tool.commands.head_lookup import Lookup, look_up
from ic_tool.commands.history import calibration_of
from ic_tool.commands.remedies import messages_for
from ic_tool.commands.run import model_options
from ic_tool.commands.settings import Settings
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import Activation, Task
from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError, listing
from ic_tool.core.image_notation import pinning_flags
from ic_tool.core.messages import Doubt, Message, Messages
from ic_tool.core.prompts import HOW_TO_PROMPT
from ic_tool.fit.methods import AUTO, METHODS, MODES, modes_for
from ic_tool.integrations.transformers_folder import is_language_model
from ic_tool.tasks.table import TASKS

_LEARNED_RATE = "rate_logit"


@dataclass(frozen=True)
class HeadFacts:
    layers: tuple[str, ...]  # empty where none can be changed
    outputs: int
    width: int | None  # None where the head can at most be scaled
    bias: bool
    activation: str
    limit: str | None  # why a refit cannot be folded in


@dataclass(frozen=True)
class CalibrationFacts:
    """What production needs, beside the tensors."""

    scores: str | None  # their kind, for a map
    columns: tuple[str, ...]  # that a map takes, in order
    tensors: tuple[str, ...]  # the names of the new head's
    temperature: float
    smoothing: float
    threshold: float | None
    prior: tuple[float, ...] | None


@dataclass(frozen=True)
class Inspection:
    model: str
    format: str
    architecture: str | None
    dtype: str
    task: str | None  # where the model itself says
    classes: tuple[str, ...] | None
    preprocessing: str | None  # as flags
    head: HeadFacts | None  # None where the model could not be run
    dropout_rates: tuple[float, ...] | None
    learned_dropout_rates: Mapping[str, float]
    batch_norm_layers: int
    calibrated: str | None  # the mode
    modes: tuple[str, ...]
    next_command: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    passed: bool  # False with a doubt open, under `fail_on_warning`
    calibration: CalibrationFacts | None = None  # of a `.ictool` file
    decision: Decision | None = None


def inspect(
    model: Path | str,
    settings: Settings | None = None,
    *,
    data: Path | str | None = None,
    trust: bool = False,
    _messages: Sequence[Message] = (),
    _runs_programs: bool = True,
) -> Inspection:
    """Needs `data` only for a model whose input shape can be neither read nor guessed."""
    settings, path = settings or Settings(), model_path(model)
    if path.suffix == ".ictool":
        return _of_calibration(path, read_calibration(path))
    messages, options = (
        messages_for(settings, _messages),
        replace(model_options(settings, trust), runs_programs=_runs_programs),
    )
    lookup = look_up(path, data, settings, options, messages)
    checkpoint, loaded, network = lookup.checkpoint, lookup.model, lookup.network
    if lookup.obstacle:
        messages.doubt(Doubt.MODEL, str(lookup.obstacle))
    if loaded:
        messages.add(*loaded.image_messages)
    calibration = calibration_of(checkpoint, settings.head, messages)
    if writes_text := bool(loaded and is_language_model(loaded)):
        prompt = calibration and calibration.columns.as_prompt()
        messages.note(f"{checkpoint.name}: {f'was calibrated with {prompt.as_flags}' if prompt else HOW_TO_PROMPT}")
    is_named = settings.head and not (writes_text or lookup.detector)
    readout = lookup.readout(settings.head) if network or is_named else None
    record, named = checkpoint.training, lookup.detector or loaded
    task = (calibration and calibration.task) or (loaded and loaded.task) or (record and record.task) or None
    images = (calibration and calibration.images) or (loaded and loaded.images) or (record and record.images)
    if calibration and calibration.guessed:
        messages.note(
            f"{path}: its preprocessing was a guess, in the run that calibrated it. Check it against production's."
        )
    head = _head_facts(lookup, readout) if readout else None
    if lookup.detector:
        task, head = Task.DETECTION, _detector_facts(lookup.detector, calibration, messages)
    if network and network.layout.position_axes:
        messages.note(f"{checkpoint.name}: gives scores at each position, so its data needs masks or tags.")
    if calibration and calibration.earlier:
        modes = ", then ".join(each.mode for each in reversed(calibration.chain))
        messages.note(f"{checkpoint.name}: was calibrated {len(calibration.chain)} times: {modes}.")
    if network:
        messages.add(*later_steps(network))
    if calibration and calibration.others:
        names = listing([each.changes[0].name.removesuffix(".weight") for each in calibration.others])
        messages.note(f"{checkpoint.name}: has other heads that are calibrated: {names}.")
    return Inspection(
        model=checkpoint.name,
        format=checkpoint.format,
        architecture=loaded.architecture if loaded else None,
        dtype=str(stored_dtype(checkpoint)).removeprefix("torch."),
        task=task,
        classes=(named and named.classes) or (record and record.classes) or None,
        preprocessing=pinning_flags(images) if images else None,
        head=head,
        dropout_rates=network.dropout_rates if network else None,
        learned_dropout_rates={
            name.rpartition(".")[0]: float(checkpoint.tensors[name].double().sigmoid().mean())
            for name in checkpoint.tensors
            if name.rpartition(".")[2] == _LEARNED_RATE
        },
        batch_norm_layers=Counter(name.rpartition(".")[2] for name in checkpoint.tensors)["running_var"],
        calibrated=calibration.mode if calibration and calibration.changes else None,
        modes=_modes(head, task),
        next_command=_next_command(lookup, head, calibration, settings, data, trust),
        warnings=messages.warnings,
        notes=messages.notes,
        doubts=messages.doubts,
        passed=not (settings.fail_on_warning and messages.warnings),
        decision=calibration.decision if calibration else None,
    )


def _of_calibration(path: Path, known: Calibration) -> Inspection:
    change, prior = known.changes[0], known.deployment.prior
    head, prefix = change.new, "smoothed.0.new" if known.smoothing else "heads.0.new"
    tensors = ("smoothing",) * bool(known.smoothing) + (f"{prefix}.weight", f"{prefix}.bias")[
        : 1 + (head.bias is not None)
    ]
    rest = ["--scores", known.scores, "--data", "DATA"] if known.scores else []
    rest, prompt = rest[2:] if known.model else rest, known.columns.as_prompt()
    facts = {"model": known.model and known.model.name, "prompt": prompt and prompt.as_flags}
    return Inspection(
        model=str(path),
        format="map of saved scores" if known.scores else "calibration of a model's head",
        architecture=None,
        dtype=str(change.dtype).removeprefix("torch."),
        task=known.task,
        classes=known.classes or None,
        preprocessing=pinning_flags(known.images) if known.images else None,
        head=HeadFacts((change.name,), head.outputs, head.width, head.bias is not None, Activation.NONE, None),
        dropout_rates=None,
        learned_dropout_rates={},
        batch_norm_layers=len(known.statistics) // 2,
        calibrated=known.mode,
        modes=(),
        next_command=_as_typed(["ictool", *(["evaluate"] if rest else ["fold", "MODEL"]), str(path), *rest]),
        warnings=(),
        notes=tuple(f"Its {name}: {value}" for name, value in facts.items() if value),
        doubts=(),
        passed=True,
        decision=known.decision,
        calibration=CalibrationFacts(
            known.scores,
            known.score_columns,
            tensors,
            known.temperature,
            known.smoothing,
            known.threshold,
            prior if isinstance(prior, tuple) else None,
        ),
    )


def _head_facts(lookup: Lookup, readout: Readout) -> HeadFacts:
    head = readout.head(lookup.checkpoint.tensors)
    limit = readout.limit if isinstance(readout, OutputReadout) else None
    return HeadFacts(
        layers=tuple(layer.name for layer in readout.layers),
        outputs=head.outputs,
        width=None if limit else head.width,
        bias=any(layer.bias for layer in readout.layers),
        activation=lookup.network.activation if lookup.network else Activation.NONE,
        limit=limit,
    )


def _detector_facts(detector: NetworkDetector, calibration: Calibration | None, messages: Messages) -> HeadFacts:
    if steps := detector.describe().get("post-processing"):
        messages.note(f"{detector.name}: its boxes are taken as its library does: {steps}.", "iou")
    if calibration and calibration.is_a_change and calibration.threshold:
        messages.note(f"{detector.name}: keep its boxes from a score of {calibration.threshold:.6g}.")
    try:
        detector.prove([torch.rand(3, 256, 256, generator=torch.Generator().manual_seed(0))])
    except InputError as error:
        return HeadFacts((), detector.scoring.classes, None, False, Activation.NONE, str(error))
    layers = tuple(each.layer.name for each in detector.layers)
    return HeadFacts(layers, detector.scoring.classes, None, True, Activation.NONE, None)


def _modes(head: HeadFacts | None, task: Task | None) -> tuple[str, ...]:
    if head is None or not head.layers:
        return ()
    if task and TASKS[task].finds_boxes:
        return (AUTO,)
    may_regress = task is None and head.activation == Activation.NONE and head.outputs == 1
    modes = MODES if may_regress else modes_for(task is None or TASKS[task].has_classes)
    return tuple(mode for mode in modes if not (head.limit and mode in METHODS))


def _next_command(
    lookup: Lookup,
    head: HeadFacts | None,
    calibration: Calibration | None,
    settings: Settings,
    data: Path | str | None,
    trust: bool,
) -> str:
    command = "evaluate" if (calibration and calibration.changes) or (head and not head.layers) else "calibrate"
    words = ["ictool", command, lookup.checkpoint.name, "--data", str(data or "DATA")]
    record = lookup.checkpoint.training
    arch = settings.arch or (None if lookup.model else record.architecture if record else "file.py:MyNetwork")
    flags = [("--arch", arch), *(("--arch-arg", each) for each in settings.arch_arg)]
    flags += [("--weights", settings.weights), ("--head", settings.head)]
    if lookup.model and is_language_model(lookup.model) and not calibration:
        flags += [("--prompt", "PROMPT"), ("--answers", "A,B")]
    words += [word for flag, value in flags if value for word in (flag, value)]
    return _as_typed([*words, *(["--trust"] if trust else [])])


def _as_typed(words: Sequence[str]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(words)
