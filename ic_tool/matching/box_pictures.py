"""The few images whose detections have the highest loss, with their boxes drawn."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ic_tool.core.boxes import CLASS, CROWD, LEAST_SCORE, SCORE, Boxes
from ic_tool.data.boxes.source import BoxSource
from ic_tool.data.rows import Rows
from ic_tool.metrics.box_matching import Matches
from ic_tool.metrics.findings import judged
from ic_tool.metrics.positive_class import USUAL_THRESHOLD
from ic_tool.metrics.values import WorstRow

_SIDE = 480
_RIGHT, _WRONG, _CROWD = (0, 114, 178), (213, 94, 0), (120, 128, 139)
_COSTLIEST = 3  # detections that are drawn even below the threshold


class WorstImages:
    def __init__(self, count: int) -> None:
        self._count, self._kept = count, list[tuple[float, int, Matches, Boxes]]()

    def add(self, image: int, matches: Matches, objects: Boxes) -> None:
        if self._count and (counted := judged(matches)).any():
            own = Matches(matches.detections[counted], matches.hits[counted], matches.ignored[counted])
            self._kept.append((float(_losses(own).sum()), image, own, objects))
            self._kept = sorted(self._kept, key=lambda each: -each[0])[: self._count]

    def drawn(self, rows: Rows, names: Sequence[str], threshold: float | None) -> tuple[WorstRow, ...]:
        drawn = []
        for loss, image, matches, objects in self._kept:
            source, position = _located(rows, image)
            picture = source.picture(position)
            assert picture is not None
            is_called = matches.detections[:, SCORE] >= (threshold or USUAL_THRESHOLD)
            shown = np.union1d(np.flatnonzero(is_called), np.argsort(-_losses(matches))[:_COSTLIEST])[::-1]
            labelled = [(box, names[int(box[CLASS])], _CROWD if box[CROWD] else _RIGHT) for box in objects]
            found = [
                (box, f"{names[int(box[CLASS])]} {box[SCORE]:.2f}", _RIGHT if hit else _WRONG)
                for box, hit in zip(matches.detections[shown], matches.hits[shown, 0], strict=True)
            ]
            accuracy = float((is_called == matches.hits[:, 0]).mean())
            drawn.append(WorstRow(rows.place(image), loss, accuracy, (_png(picture, labelled), _png(picture, found))))
        return tuple(drawn)


def _losses(matches: Matches) -> np.ndarray:
    scores = matches.detections[:, SCORE].clip(LEAST_SCORE, 1 - LEAST_SCORE)
    return -np.log(np.where(matches.hits[:, 0], scores, 1 - scores))


def _located(rows: Rows, image: int) -> tuple[BoxSource, int]:
    position = int(rows.positions[image])
    for source in rows.sources:
        if position < len(source):
            break
        position -= len(source)
    assert isinstance(source, BoxSource)
    return source, position


def _png(picture: Tensor, boxes: Sequence[tuple[Boxes, str, tuple[int, int, int]]]) -> bytes:
    if picture.is_floating_point():
        picture = (255 * (picture - picture.min()) / (picture.max() - picture.min()).clamp(min=1e-12)).to(torch.uint8)
    picture = picture[:3] if len(picture) >= 3 else picture[:1].expand(3, -1, -1)
    image, scale = Image.fromarray(picture.permute(1, 2, 0).contiguous().numpy()), _SIDE / max(picture.shape[1:])
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    canvas, buffer = ImageDraw.Draw(image), io.BytesIO()
    for box, text, colour in boxes:
        x, y, width, height = (scale * box[:4]).clip(-_SIDE, 2 * _SIDE).tolist()
        corner = max(x, 0), max(y, 0)
        canvas.rectangle((x, y, x + max(width, 0), y + max(height, 0)), outline=colour, width=2)
        canvas.rectangle(canvas.textbbox(corner, text := " ".join(text.split())), fill=colour)
        canvas.text(corner, text, fill="white")
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
