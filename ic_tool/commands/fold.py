"""`fold`: merge a calibration, a map of scores, IC-A's d and b, or a temperature into a checkpoint."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ic_tool.backends.torch.later_steps import later_steps
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.readouts import OutputReadout
from ic_tool.checkpoints.calibration_file import FeatureAffine, read_fold_source
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.commands.destinations import (
    model_destinations,
    model_path,
    note_older_outputs,
    refuse_overwriting,
)
from ic_tool.commands.fold_answers import fold_answers
from ic_tool.commands.fold_decision import with_carried_rule, with_moved_threshold
from ic_tool.commands.fold_formula import changes_from_formula, digest_of
from ic_tool.commands.fold_record import (
    changes_from_record,
    from_where_it_stands,
    reversed_record,
    statistics_from_record,
)
from ic_tool.commands.head_lookup import Lookup, look_up
from ic_tool.commands.history import calibration_of
from ic_tool.commands.remedies import messages_for
from ic_tool.commands.run import code_files, model_options
from ic_tool.commands.score_order import in_order_of
from ic_tool.commands.settings import Settings
from ic_tool.commands.write_model import (
    head_changes,
    model_outputs,
    note_files_left_out,
    other_files,
    verify_behaviour,
    verify_tensors,
)
from ic_tool.core.calibration import Calibration
from ic_tool.core.choices import ScoreKind
from ic_tool.core.decision import NO_RULE
from ic_tool.core.errors import InputError, listing, stopped
from ic_tool.core.files import write_together
from ic_tool.core.messages import Doubt, Messages
from ic_tool.integrations.transformers_folder import is_language_model
from ic_tool.loading.load_model import ModelOptions, load_model
from ic_tool.report.conclusion import stopped_by
from ic_tool.rules.table import RULES


@dataclass(frozen=True)
class Folded:
    output: Path
    head: tuple[str, ...]  # the layers that changed
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.doubts

    @property
    def verdict(self) -> str:
        return "changed" if self.passed else "stopped"

    @property
    def conclusion(self) -> str:
        return f"Changed as asked: wrote {self.output}." if self.passed else stopped_by(self.doubts)

    def __str__(self) -> str:
        return "\n".join([self.conclusion, *(f"Doubt: {each}" for each in self.warnings)])


def fold(
    model: Path | str,
    calibration: Path | str | None = None,
    settings: Settings | None = None,
    *,
    temperature: float | None = None,
    undo: bool = False,
    data: Path | str | None = None,
    output: Path | str | None = None,
    force: bool = False,
    trust: bool = False,
) -> Folded:
    """`calibration` is a `.ictool` file, or a safetensors file with `d` and `b`. `undo` takes the former out again.

    An open doubt raises an InputError, which carries the `report`.
    """
    settings, path = settings or Settings(), model_path(model)
    if (calibration is None) == (temperature is None):
        raise InputError("Give one thing to fold: a calibration file, or --temperature.")
    if temperature is not None and not (math.isfinite(temperature) and temperature > 0):
        raise InputError(f"--temperature {temperature}: must be a number above 0.")
    source = float(temperature or 1) if calibration is None else read_fold_source(Path(calibration))
    if isinstance(source, Calibration):
        _require_foldable(source, str(calibration))
    if undo and not (isinstance(source, Calibration) and not source.scores and output):
        raise InputError("--undo: needs the model's .ictool file, and -o to name the restored model.")
    options, messages = model_options(settings, trust), messages_for(settings)
    lookup = _look_up_for(source, path, data, settings, options, messages)
    if lookup.detector and not (isinstance(source, Calibration) and not source.scores):
        raise InputError(
            f"{path}: is a detector, and takes only the .ictool file that lies beside a calibrated copy of it: "
            "no map, temperature, or d and b. Run `ictool calibrate` on it."
        )
    checkpoint, (destination,) = lookup.checkpoint, model_destinations([path], output, force)
    read = [*lookup.read, *(other_files(lookup.model) if lookup.model else ()), *map(Path, filter(None, [calibration]))]
    refuse_overwriting(destination, [*read, *code_files(settings)])
    note_files_left_out(checkpoint, messages)
    if lookup.model and is_language_model(lookup.model):
        asked = source, str(calibration), destination, options, messages
        layer, outputs = fold_answers(lookup.model, *asked, undo=undo, force=force)
        folded = _unless_stopped(destination, [layer], messages)
        write_together(outputs)
        return folded
    messages.add(*(later_steps(lookup.network) if lookup.network and not undo else ()))

    earlier = None if undo else calibration_of(checkpoint, _head_meant(source, settings.head), messages)
    if isinstance(source, Calibration) and not source.scores:
        messages.accept(source.accepted)
        layers, changes, statistics, record = _from_record(
            lookup, source, str(calibration), settings.head, undo, earlier
        )
    else:
        if isinstance(source, Calibration):
            classes = (lookup.model and lookup.model.classes) or (checkpoint.training and checkpoint.training.classes)
            source = in_order_of(classes or (), source, str(calibration), messages)
        readout, statistics = lookup.readout(settings.head), {}
        layers, changes = readout.layers, changes_from_formula(checkpoint, readout, source, str(calibration), earlier)
        names = lookup.network.head_names if lookup.network else ()
        record = replace(_record(source, earlier), changes=head_changes(checkpoint, layers, changes), head_names=names)
    is_by_cost = earlier and earlier.decision and not RULES[earlier.decision.rule].promised
    if record and earlier and earlier.threshold and not record.threshold and not is_by_cost:
        record = with_moved_threshold(record, earlier, head_changes(checkpoint, layers[:1], changes)[0], messages)
    if record and earlier and earlier.decision and not record.decision and record.deployment.decide != NO_RULE:
        record = with_carried_rule(record, earlier, messages)
    _describe(path, source, str(calibration), record, earlier, len(statistics), messages)
    if not lookup.detector:  # whose levels may share one class layer
        _refuse_ties(lookup, changes)

    folded = _unless_stopped(destination, [layer.name for layer in layers], messages)
    # The old network's features say nothing about one with other statistics.
    verify = partial(_verify, replace(lookup, inputs=None) if statistics else lookup, changes | statistics, options)
    write_together(model_outputs(checkpoint, changes | statistics, record, destination, verify, force))
    return folded


def _require_foldable(source: Calibration, name: str) -> None:
    if source.smoothing:
        raise InputError(
            f"{name}: smooths the probabilities before its map, which no last layer can do. Apply it to the "
            "model's outputs, or calibrate the model itself."
        )
    if source.scores == ScoreKind.DETECTIONS:
        raise InputError(
            f"{name}: is a detector's map, which holds only after its floor and NMS. Calibrate the model itself."
        )


def _unless_stopped(destination: Path, layers: Sequence[str], messages: Messages) -> Folded:
    if messages.doubts:
        note_older_outputs([destination], messages)
    folded = Folded(destination, tuple(layers), messages.warnings, messages.notes, messages.doubts)
    if not folded.passed:
        raise stopped(folded)
    return folded


def _from_record(
    lookup: Lookup, source: Calibration, name: str, head: str | None, undo: bool, earlier: Calibration | None
) -> tuple[Sequence[Layer], dict[str, Tensor], dict[str, Tensor], Calibration | None]:
    """The layers, their new tensors, any new statistics, and the output's record."""
    checkpoint = lookup.checkpoint
    wanted = reversed_record(source) if undo else from_where_it_stands(checkpoint, source)
    layers, changes = changes_from_record(lookup, wanted, name, head)
    statistics = statistics_from_record(checkpoint, wanted, name)
    if undo:
        return layers, changes, statistics, source.undone()
    own = zip(source.changes, head_changes(checkpoint, layers[: len(source.changes)], changes), strict=True)
    is_first = wanted.changes[0].old is source.chain[-1].changes[0].old
    is_last = wanted.changes[0].old is source.changes[0].old
    record = replace(source, changes=tuple(new if is_last else replace(new, old=old.old) for old, new in own))
    # From further up the chain, this record holds the model's own already.
    return (
        layers,
        changes,
        statistics,
        record.on_top_of(earlier if is_first else earlier and replace(earlier, changes=())),
    )


def _describe(
    path: Path,
    source: object,
    name: str,
    record: Calibration | None,
    earlier: Calibration | None,
    statistics: int,
    messages: Messages,
) -> None:
    if isinstance(source, Calibration) and source.scores:
        messages.note(
            f"{name}: holds only if its scores were those of {path}. Its rows are known by their scores, so "
            "`evaluate` cannot leave them out of this model's data."
        )
    if statistics:
        messages.note(f"{statistics:,} tensors of BatchNorm statistics change too, beside the head.")
    if earlier and earlier.changes:
        messages.note(f"{path}: was calibrated already, and this is folded in on top of that.")
    if record and (decision := record.decision):
        messages.note(f"The rule {decision} goes with it, at {listing([*map(repr, decision.thresholds)])}.")
    if not record or not record.threshold or (record.decision and RULES[record.decision.rule].is_yes_or_no):
        return
    first = next((each.deployment.threshold for each in reversed(record.chain) if each.deployment.threshold), None)
    if first is None:  # a detector's usual one
        messages.note(f"Decide at {record.threshold:.6g} in place of its library's usual threshold.")
        return
    was = (earlier and earlier.threshold) or first
    messages.note(f"Decide at {record.threshold:.6g} in place of the original's {first:g}.")
    if (
        isinstance(source, Calibration)
        and source.scores
        and source.deployment.threshold == first != was
        and not source.earlier
    ):
        messages.doubt(
            Doubt.MODEL,
            f"{name}: was fitted on scores that are decided on at {first:g}, and {path} is decided on at {was:.6g}, "
            "so they were those of its original. Fold it into that.",
        )


def _look_up_for(
    source: object, path: Path, data: Path | str | None, settings: Settings, options: ModelOptions, messages: Messages
) -> Lookup:
    """Where a model has several outputs, a calibration says which is meant."""
    try:
        return look_up(path, data, settings, options, messages)
    except InputError:
        for name in source.head_names if isinstance(source, Calibration) and not settings.head else ():
            with suppress(InputError):
                return look_up(path, data, replace(settings, head=name or None), options, messages)
        raise


def _head_meant(source: Calibration | FeatureAffine | float, head: str | None) -> str | None:
    return head or (source.head_names[-1] if isinstance(source, Calibration) and source.head_names else None)


def _record(source: Calibration | FeatureAffine | float, earlier: Calibration | None) -> Calibration:
    """What an earlier calibration depended on holds for the new head too, but for its threshold."""
    known = earlier or Calibration((), None, "none")
    kept = Calibration(
        (),
        known.task,
        "T",
        images=known.images,
        guessed=known.guessed,
        text=known.text,
        align_corners=known.align_corners,
        deployment=replace(known.deployment, threshold=None),
        provenance={**known.provenance, "chosen": "given to fold"},
        others=known.others,
        columns=known.columns,
        labelling=known.labelling,
        accepted=known.accepted,
        earlier=replace(known, others=()) if known.changes else None,
    )
    if isinstance(source, Calibration):
        of_scores = replace(source.deployment, group=None, time=None, sample_weight=None)  # columns of another file
        kept = replace(kept, deployment=of_scores.over(kept.deployment), threshold=source.threshold)
        kept = replace(kept, decision=source.decision, labelling=known.labelling or source.labelling)
        maps = [known.provenance.get("maps", ""), *(digest_of(each) for each in source.chain if each.mode != "none")]
        kept = replace(kept, provenance={**kept.provenance, "maps": " ".join(maps).strip()})
        return replace(kept, task=source.task, mode=source.mode, temperature=source.temperature)
    if isinstance(source, FeatureAffine):
        return replace(kept, mode="A", feature_scale=source.scale, feature_offset=source.offset)
    return replace(kept, temperature=source)


def _refuse_ties(lookup: Lookup, changes: Mapping[str, Tensor]) -> None:
    readout = lookup.network and lookup.network.readout
    if isinstance(readout, OutputReadout) and not readout.layers:
        raise InputError(
            f"{lookup.checkpoint.path}: its head cannot be changed, since {readout.limit}. Use another copy."
        )
    for name in changes:
        if sharers := (lookup.model or lookup.checkpoint).sharers(name):
            raise InputError(
                f"{lookup.checkpoint.path}: {name} is tied to {listing(sharers)}, which would change with it. "
                "Give the head weights of its own."
            )


def _verify(lookup: Lookup, changes: Mapping[str, Tensor], options: ModelOptions, draft: Path) -> None:
    if lookup.network and lookup.inputs is not None:
        verify_behaviour(
            lookup.network, changes, lookup.inputs, load_model(draft, options.for_a_copy_of(lookup.network.model))
        )
    else:
        verify_tensors(open_checkpoint(draft, trust=options.trust, weights=options.weights), changes)
