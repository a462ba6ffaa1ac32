"""`predict --scores detections`: a detector's results again, with their scores through a map."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ic_tool.commands.destinations import check_new
from ic_tool.commands.saved_detections import DetectionMaps, map_in
from ic_tool.commands.setting import flag_of
from ic_tool.commands.settings import Settings
from ic_tool.core.boxes import SCORES_WITH_A_MAP, mapped, margins_of
from ic_tool.core.decision import Decision
from ic_tool.core.errors import InputError
from ic_tool.core.files import Output, write_together
from ic_tool.data.boxes.coco import read_results, scores_of


def predict_detections(
    maps: Sequence[Path], data: object, settings: Settings, output: Path | None, force: bool
) -> tuple[list[dict[str, Any]], Decision | None]:
    """Each entry keeps all else that it holds. It gains a `decision` if the map was made with a rule or a threshold."""
    if len(maps) != 1 or not isinstance(data, Path | str) or (output and output.suffix.lower() != ".json"):
        raise InputError(
            f"--scores detections: takes one map and a file of results, and writes JSON. {SCORES_WITH_A_MAP}"
        )
    if name := next((each for each in ("threshold", "decide", "ensemble") if getattr(settings, each)), None):
        raise InputError(f"{flag_of(name)}: a map of detections decides as it was calibrated to. Leave it out.")
    (known,), source = DetectionMaps(maps).calibrations, Path(data)
    assert known is not None
    if output:
        check_new(output, [*maps, source], force)
    results = read_results(source, whole=True)
    scores = mapped(margins_of(torch.from_numpy(scores_of(results))), map_in(known)).sigmoid().tolist()
    decision = known.decision if known.decision and known.decision.thresholds else None
    cut = decision.thresholds[0] if decision else known.deployment.threshold and known.threshold
    entries = [
        {**entry, "score": score, **({"decision": score >= cut} if cut else {})}
        for entry, score in zip(results.entries, scores, strict=True)
    ]
    if output:
        write_together([Output(output, lambda draft: draft.write_bytes(json.dumps(entries).encode()), force, [source])])
    return entries, decision
