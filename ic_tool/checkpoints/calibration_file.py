"""The `.ictool` file: a safetensors file whose metadata says, as JSON, how the calibration was made."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from ic_tool.checkpoints.diagnosis import reading, unknown_file
from ic_tool.checkpoints.safetensors_file import CALIBRATION_KEY, read_header, recognises
from ic_tool.checkpoints.stored import StoredTensor
from ic_tool.core.calibration import Calibration, HeadChange, StatisticChange
from ic_tool.core.choices import Task
from ic_tool.core.decision import Decision
from ic_tool.core.deployment import Columns, Deployment, TrainedLoss
from ic_tool.core.errors import InputError, listing
from ic_tool.core.head import Head
from ic_tool.core.predictions import Labelling
from ic_tool.core.preprocessing import ImagePreprocessing, TextSettings

VERSION = 3
_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32, "float64": torch.float64}


@dataclass(frozen=True, eq=False)
class FeatureAffine:
    """IC-A's `features * scale + offset`, from a plain safetensors file with `d` and `b`."""

    scale: Tensor  # (width,), float64
    offset: Tensor | None


def calibration_path(model: Path) -> Path:
    named = Path(os.path.abspath(model)) if model.name in ("", "..") else model  # noqa: PTH100 (links stay)
    return named.with_name(f"{named.name}.ictool")


def write_calibration(calibration: Calibration, path: Path) -> None:
    description, tensors = _encoded(calibration)
    description = {"version": VERSION, **description}
    description["sha256"] = _checksum(description, tensors)
    seen: set[int] = set()  # safetensors refuses tensors that share their memory
    for name, each in tensors.items():
        tensors[name] = each.clone() if (place := each.untyped_storage().data_ptr()) in seen else each
        seen.add(place)
    path.write_bytes(save(tensors, {CALIBRATION_KEY: json.dumps(description)}))


def _encoded(calibration: Calibration) -> tuple[dict[str, Any], dict[str, Tensor]]:
    optional = {"d": calibration.feature_scale, "b": calibration.feature_offset}
    tensors = {"rows.used": calibration.used_rows, "rows.reported": calibration.reported_rows}
    tensors |= {name: tensor for name, tensor in optional.items() if tensor is not None}
    # Under other names, so that code which knows of no smoothing fails, and does not skip it.
    heads = "smoothed" if calibration.smoothing else "heads"
    tensors |= {"smoothing": torch.tensor(calibration.smoothing, dtype=torch.float64)} if calibration.smoothing else {}
    for index, change in enumerate(calibration.changes):
        for age, head in (("old", change.old), ("new", change.new)):
            tensors[f"{heads}.{index}.{age}.weight"] = _narrowed(head.weight, change.dtype)
            if head.bias is not None:
                tensors[f"{heads}.{index}.{age}.bias"] = _narrowed(head.bias, change.dtype)
    for index, statistic in enumerate(calibration.statistics):
        tensors |= {f"statistics.{index}.old": statistic.old, f"statistics.{index}.new": statistic.new}
    tensors = {name: each.detach().cpu().contiguous() for name, each in tensors.items()}
    others = [_encoded(each) for each in calibration.others]
    tensors |= {f"others.{place}.{name}": each for place, (_, own) in enumerate(others) for name, each in own.items()}
    earlier, below = _encoded(calibration.earlier) if calibration.earlier else (None, {})
    tensors |= {f"earlier.{name}": each for name, each in below.items()}
    description = {
        "heads": [{"name": each.name, "dtype": str(each.dtype).removeprefix("torch.")} for each in calibration.changes],
        "task": calibration.task,
        "mode": calibration.mode,
        "temperature": calibration.temperature,
        "penalty": calibration.penalty,
        "images": None if calibration.images is None else calibration.images.as_stored(),
        "guessed": sorted(calibration.guessed),
        "scores": calibration.scores,
        "classes": calibration.classes,
        "score_columns": calibration.score_columns,
        "align_corners": calibration.align_corners,
        "text": asdict(calibration.text),
        "deployment": asdict(calibration.deployment),
        "threshold": calibration.threshold,
        "decision": calibration.decision and asdict(calibration.decision),
        "labelling": calibration.labelling and asdict(calibration.labelling),
        "provenance": dict(calibration.provenance),
        "head_names": calibration.head_names,
        "statistics": [each.name for each in calibration.statistics],
        "columns": asdict(calibration.columns),
        "accepted": sorted(calibration.accepted),
        "guess_was_tried": calibration.guess_was_tried,
        "labelled_ids": calibration.labelled_ids,
        "others": [each for each, _ in others],
        "earlier": earlier,
    }
    return description, tensors


def read_calibration(path: Path) -> Calibration:
    source = read_fold_source(path)
    if isinstance(source, FeatureAffine):
        raise InputError(f"{path}: holds only d and b, and was not written by ictool calibrate. Rename or remove it.")
    return source


def read_fold_source(path: Path) -> Calibration | FeatureAffine:
    with reading(path) as file:
        start = file.read(512)
        if not recognises(start):
            raise unknown_file(path, start, "a calibration. Give a .ictool file, or a safetensors file with d and b.")
        stored, metadata = read_header(path, file)
        if CALIBRATION_KEY not in metadata:
            return _feature_affine(stored, path)
        description = json.loads(metadata[CALIBRATION_KEY])
        if description["version"] > VERSION:
            raise InputError(
                f"{path}: is a version {description['version']} calibration, and this ictool reads up to version "
                f"{VERSION}. Upgrade ictool."
            )
        tensors = {name: tensor.read() for name, tensor in stored.items()}
        if description.pop("sha256") != _checksum(description, tensors):
            raise ValueError("it does not match its checksum")
        return _calibration(description, tensors)


def _calibration(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Calibration:
    heads = "smoothed" if "smoothing" in tensors else "heads"
    changes = tuple(
        HeadChange(
            str(head["name"]),
            _head(tensors, f"{heads}.{index}.old"),
            _head(tensors, f"{heads}.{index}.new"),
            _DTYPES[head["dtype"]],
        )
        for index, head in enumerate(description["heads"])
    )
    for change in changes:
        if change.old.weight.shape != change.new.weight.shape or (change.old.bias is None) != (change.new.bias is None):
            raise ValueError("the old and the new head differ in shape")
    if not 0 < description["temperature"] < math.inf:
        raise ValueError("the temperature is not a positive number")
    return Calibration(
        changes,
        None if description["task"] is None else Task(description["task"]),
        str(description["mode"]),
        temperature=float(description["temperature"]),
        penalty=None if description["penalty"] is None else float(description["penalty"]),
        feature_scale=tensors.get("d"),
        feature_offset=tensors.get("b"),
        images=None if description["images"] is None else ImagePreprocessing.from_stored(description["images"]),
        guessed=frozenset(map(str, description.get("guessed", ()))),  # older versions lack the keys with defaults
        scores=description.get("scores"),
        classes=tuple(map(str, description.get("classes", ()))),
        score_columns=tuple(map(str, description.get("score_columns", ()))),
        smoothing=float(tensors.get("smoothing", 0)),
        align_corners=description.get("align_corners"),
        text=TextSettings(**description.get("text", {})),
        deployment=Deployment(**_with_tuples(description.get("deployment", {}))),
        threshold=description.get("threshold"),
        decision=Decision(**_with_tuples(decision)) if (decision := description.get("decision")) else None,
        labelling=_labelling(labelling) if (labelling := description.get("labelling")) else None,
        used_rows=tensors["rows.used"],
        reported_rows=tensors["rows.reported"],
        labelled_ids=description.get("labelled_ids", True),
        columns=Columns(**_with_tuples(description.get("columns", {}))),
        accepted=frozenset(map(str, description.get("accepted", ()))),
        guess_was_tried=description.get("guess_was_tried", False),
        earlier=_calibration(earlier, _below(tensors, "earlier.")) if (earlier := description.get("earlier")) else None,
        provenance={str(key): str(value) for key, value in description["provenance"].items()},
        head_names=tuple(map(str, description.get("head_names", ()))),
        others=tuple(
            _calibration(each, _below(tensors, f"others.{place}."))
            for place, each in enumerate(description.get("others", ()))
        ),
        statistics=tuple(
            StatisticChange(str(name), tensors[f"statistics.{index}.old"], tensors[f"statistics.{index}.new"])
            for index, name in enumerate(description.get("statistics", ()))
        ),
    )


def _labelling(stored: Mapping[str, Any]) -> Labelling:
    typed: dict[str, Any] = {"task": Task(stored["task"]), "loss": TrainedLoss(**_with_tuples(stored["loss"]))}
    return Labelling(**_with_tuples(stored) | typed)


def _below(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def _with_tuples(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in settings.items()}


def _head(tensors: Mapping[str, Tensor], prefix: str) -> Head:
    weight, bias = tensors[f"{prefix}.weight"].double(), tensors.get(f"{prefix}.bias")
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        raise ValueError(f"{prefix} is not a linear layer")
    if not (weight.isfinite().all() and (bias is None or bias.isfinite().all())):
        raise ValueError(f"{prefix} is not finite")
    return Head(weight, None if bias is None else bias.double())


def _feature_affine(stored: Mapping[str, StoredTensor], path: Path) -> FeatureAffine:
    if "d" not in stored or not set(stored) <= {"d", "b"}:
        raise InputError(
            f"{path}: holds {listing(list(stored), 4) or 'no tensors'}, so it is not a calibration. "
            "Give a .ictool file, or a safetensors file with only d (the features' scales) and b (their offsets)."
        )
    vectors = {name: tensor.read().double() for name, tensor in stored.items()}
    for name, vector in vectors.items():
        if vector.numel() != max(vector.shape, default=0) or vector.numel() != vectors["d"].numel():
            shapes = ", ".join(f"{each} is {tensor.shape}" for each, tensor in stored.items())
            raise InputError(f"{path}: {shapes}. Each must be a vector with one value for each of the head's inputs.")
        if not vector.isfinite().all():
            raise InputError(f"{path}: {name} holds NaN or infinity. Give finite values.")
    return FeatureAffine(vectors["d"].flatten(), vectors["b"].flatten() if "b" in vectors else None)


def _narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    if values.itemsize <= dtype.itemsize:
        return values
    narrow = values.to(dtype)
    return narrow if torch.equal(narrow.to(values.dtype), values) else values


def _checksum(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
