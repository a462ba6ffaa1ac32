"""A map of a model's own scores: `-o NAME.ictool` writes one, and it names the model, so that it can be run."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ic_tool.backends.mapped import MappedScores
from ic_tool.backends.scores import MOST_COLUMNS, identity
from ic_tool.backends.torch.model import Model
from ic_tool.checkpoints.calibration_file import calibration_path, read_calibration
from ic_tool.commands.destinations import calibrated_path, check_new, model_path
from ic_tool.commands.prepare import network_of
from ic_tool.core.calibration import Calibration, HeadChange, MappedModel
from ic_tool.core.choices import Activation, ScoreKind
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.core.hub_names import hub_name_of
from ic_tool.core.messages import Doubt, Messages
from ic_tool.core.paths import found_again, without_outer_folders
from ic_tool.pipeline.predictor import Predictor
from ic_tool.tasks.table import task_of

SUFFIX = ".ictool"
MODEL_ARGUMENT = "model"  # of --arch-arg


def map_at(given: object) -> Calibration | None:
    """If that is a map which names its model."""
    found = read_calibration(given) if isinstance(given, Path) and given.suffix == SUFFIX else None
    return found if found and found.model else None


def model_of(path: Path, known: Calibration, stated: object) -> Path:
    assert known.model is not None
    if stated or not (name := known.model.name).startswith("./"):
        return model_path(str(stated or known.model.name))
    if not (found := found_again(name, path)).exists():
        raise InputError(
            f"{path}: is a map of the scores of {found}, which is neither in this folder nor beside the map. Give it "
            f"with --arch-arg {MODEL_ARGUMENT}=PATH; or give its scores as the data, with --scores {known.scores}."
        )
    return model_path(found)


def map_destination(model: Path, output: Path | str | None, inputs: Sequence[Path], force: bool) -> Path:
    is_map = model.suffix == SUFFIX
    name = (
        calibrated_path(model).name
        if is_map
        else f"{calibrated_path(model).name.replace('.calibrated', '')}.map{SUFFIX}"
    )
    path = Path(output) if output and not Path(output).is_dir() else Path(output or calibrated_path(model).parent, name)
    if path.resolve() in (calibration_path(each).resolve() for each in inputs):
        raise InputError(f"{path}: is the name of the model's own record. Give the map another, such as map{SUFFIX}.")
    check_new(path, inputs, force)
    return path


def scores_of(predictor: Predictor) -> MappedScores:
    """Of a network, as it gives them."""
    if isinstance(predictor.backend, MappedScores):
        return predictor.backend
    network, task = network_of(predictor.capturer), task_of(predictor.labelling)
    if predictor.labelling.position_axes or network.head.outputs > MOST_COLUMNS:
        raise InputError(
            f"{network.name}: a map takes at most {MOST_COLUMNS:,} scores a row, and none for each pixel or word. "
            "Give -o the name of a model."
        )

    def digest() -> str | None:
        head, below = network.head, network.digest()
        weights = b"".join(each.numpy().tobytes() for each in (head.weight, head.bias) if each is not None)
        return below and hashlib.sha256(below.encode() + weights).hexdigest()

    is_squashed = network.activation in (Activation.SOFTMAX, Activation.SIGMOID)
    return MappedScores(
        network.name,
        network.facts,
        identity(network.head.outputs),
        lambda inputs: network.head.logits(network.features(inputs)),
        digest,
        network.describe(),
        ScoreKind.VALUES if not task.has_classes else ScoreKind.PROBABILITIES if is_squashed else ScoreKind.LOGITS,
        task.loss.ignores_shift,
        batch_size=network.batch_size,
    )


def under_map(scores: MappedScores, model: Model, name: str, known: Calibration, messages: Messages) -> MappedScores:
    head = known.changes[0].new
    if head.width != scores.head.width:
        raise InputError(f"{name}: maps {head.width:,} scores a row, but {scores.name} gives {scores.head.width:,}.")
    if scores.has_masks and not head.keeps_masks:
        raise InputError(
            f"{name}: mixes the answers' scores, and some of these rows lack an answer. Fit a map on rows like these."
        )
    assert known.model is not None
    if known.model.digest != _digest(model, scores):
        messages.doubt(
            Doubt.MODEL,
            f"{name}: was fitted on other weights, or another output, than {scores.name} has here. Give the model "
            "that it was fitted on, or fit a map for this one.",
        )
    return replace(scores, name=name, head=head)


def map_record(predictor: Predictor, model: Model, head: Head | None, record: Calibration) -> Calibration:
    scores, names, path = scores_of(predictor), predictor.labelling.names, model.checkpoint.path
    new, _ = scores.with_head(head or scores.head)
    if record.earlier and not record.earlier.scores:  # the model's own, of which only the rows that it saw matter here
        used = torch.cat([each.used_rows for each in record.chain]).unique()
        record = replace(record, used_rows=used, earlier=None)
    name = hub_name_of(path) or f"./{without_outer_folders(path)}"
    return replace(
        record,
        changes=(HeadChange("scores", identity(new.width), new, torch.float64),),
        others=(),
        scores=scores.kind,
        classes=names if task_of(predictor.labelling).has_classes and not all(map(str.isdecimal, names)) else (),
        model=MappedModel(name, _digest(model, scores)) if model.checkpoint.files or path.is_file() else None,
    )


def _digest(model: Model, scores: MappedScores) -> str:
    return hashlib.sha256(repr((model.checkpoint.digest(), scores.described.get("head"))).encode()).hexdigest()
