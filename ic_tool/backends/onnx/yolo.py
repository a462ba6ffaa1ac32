"""An ONNX detector in Ultralytics' or YOLOX's layout, with the steps that its library has around the graph."""

import ast
import copy
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ic_tool.backends.detector import Candidates
from ic_tool.backends.onnx.opencv_resize import resized
from ic_tool.backends.onnx.session import Session, Tap, inputs_of
from ic_tool.backends.onnx.yolo_layout import Layout, cells, find_layout, last_convolutions
from ic_tool.backends.torch.detector import NetworkDetector, ScoreLayer, as_bytes
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.model import Model
from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.checkpoints.onnx_file import OnnxCheckpoint
from ic_tool.core.boxes import MOST_DETECTIONS, Boxes, Scoring, from_corners, mapped
from ic_tool.core.errors import InputError, first_line, suggestion
from ic_tool.core.head import Head

_GREY = 114  # of the padding
_ARGUMENTS = ("iou", "imgsz")
_PROBE_SIDE = 256
_FIRST_TRY = 400  # candidates for NMS. Lower scores cannot suppress higher ones, so more are seldom needed


def yolo_detector(model: Model, arguments: Mapping[str, object]) -> "YoloDetector | None":
    checkpoint = model.checkpoint
    if not isinstance(checkpoint, OnnxCheckpoint) or len(convolutions := last_convolutions(checkpoint.graph)) < 2:
        return None
    (first, *others), stated = inputs_of(checkpoint), _metadata(checkpoint)
    if others or first.shape is None or len(first.shape) != 4 or first.shape[0] not in (None, 1) or first.shape[1] != 3:
        return None
    size = _size(first.shape[2:]) or _size(arguments.get("imgsz")) or _size(stated.get("imgsz"))
    taps, shape = [*map(Tap, convolutions)], (1, 3, *(size or (_PROBE_SIDE, _PROBE_SIDE)))
    noise, session = torch.rand(shape, generator=torch.Generator().manual_seed(0)), Session(checkpoint, taps)
    try:
        output, *values = _values(session, checkpoint, taps, noise)
    except Exception:  # if it is a detector, the run refuses its boxes
        return None
    if not (layout := find_layout(output, dict(zip(convolutions, values, strict=True)), shape[2])):
        return None
    if size is None:
        raise InputError(f"{checkpoint.name}: takes images of any size. Give production's, as --arch-arg imgsz=640.")
    return YoloDetector(model, layout, session, size, layout.rows(output).shape[1] - 4, arguments)


class YoloDetector(NetworkDetector):
    """Each cell gives its best class, and NMS is within each class, as when those libraries predict."""

    _folder: "tempfile.TemporaryDirectory[str]"

    def __init__(
        self,
        model: Model,
        layout: Layout,
        session: Session,
        size: tuple[int, int],
        columns: int,
        arguments: Mapping[str, object],
    ) -> None:
        super().__init__(model)
        assert isinstance(model.checkpoint, OnnxCheckpoint)
        self._checkpoint, self._layout, self._session, self._size = model.checkpoint, layout, session, size
        self.scoring, self._is_yolox = Scoring(columns, has_gate=bool(layout.gates)), bool(layout.gates)
        self.usual_threshold, usual_iou = (0.3, 0.45) if self._is_yolox else (0.25, 0.7)
        if unknown := sorted(arguments.keys() - set(_ARGUMENTS)):
            raise InputError(
                f"--arch-arg {unknown[0]}: is not known to {self.name}. {suggestion(unknown[0], _ARGUMENTS)}"
            )
        if "imgsz" in arguments and _size(arguments["imgsz"]) != size:
            raise InputError(f"--arch-arg imgsz: {self.name} takes only {size[0]} × {size[1]}. Leave it out.")
        if not isinstance(iou := arguments.get("iou", usual_iou), float | int) or not 0 < iou <= 1:
            raise InputError(f"--arch-arg iou={iou}: give the overlap above which NMS drops a box, as in 0.6.")
        self._iou, names = float(iou), _metadata(self._checkpoint).get("names")
        if isinstance(names, dict) and [*names] == list(range(self.scoring.classes)):
            self.classes = tuple(map(str, names.values()))

    def on(self, device: torch.device) -> None:
        """onnxruntime runs it on the CPU."""

    def run(self, given: Tensor) -> Candidates:
        layout, (height, width) = self._layout, given.shape[1:]
        ratio, (left, top) = self._fit(height, width)
        shrunk = [max(1, int(each * ratio) if self._is_yolox else round(each * ratio)) for each in (height, width)]
        pixels = resized(as_bytes(given), shrunk[0], shrunk[1])[None].float()
        pixels = F.pad(
            pixels, (left, self._size[1] - shrunk[1] - left, top, self._size[0] - shrunk[0] - top), value=_GREY
        )
        taps = [*map(Tap, (*layout.classes, *layout.gates))]
        try:
            output, *values = _values(
                self._session, self._checkpoint, taps, pixels.flip(1) if self._is_yolox else pixels / 255
            )
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{self.name} fails on this image ({first_line(error)}). Check both.") from error
        levels = len(layout.classes)
        logits = [torch.cat([*map(cells, part)]) for part in (values[:levels], values[levels:]) if part]
        centre, sides = layout.boxes(output).split(2, 1)
        return Candidates(
            torch.cat(logits, 1), torch.cat([centre - sides / 2, centre + sides / 2], 1), ((height, width),)
        )

    def finish(self, candidates: Candidates, head: Head | None) -> Boxes:
        from torchvision.ops import nms

        scores, classes = self.scoring.scores(mapped(candidates.logits, head)).max(1)
        order, count = scores.argsort(descending=True, stable=True), _FIRST_TRY
        while True:
            best = order[:count]
            corners = candidates.geometry[best].double()
            apart = classes[best, None] * (corners.max() - corners.min() + 1)  # so that no two classes overlap
            kept = best[nms(corners + apart, scores[best].double(), self._iou)[:MOST_DETECTIONS]]
            if len(kept) == MOST_DETECTIONS or count >= len(order):
                break
            count *= 3
        ((height, width),) = candidates.sizes
        ratio, margin = self._fit(height, width)
        corners = (candidates.geometry[kept] - torch.tensor(2 * margin)) / ratio
        corners = corners if self._is_yolox else corners.clamp(min=0).minimum(torch.tensor([width, height] * 2))
        return from_corners(corners, classes[kept], scores[kept])

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        classes, gate = torch.arange(self.scoring.classes), torch.tensor([self.scoring.classes])
        found = [self._layer(each, classes) for each in self._layout.classes]
        found += [self._layer(each, gate) for each in self._layout.gates]
        return list({each.layer: each for each in found}.values())  # levels may share one

    def holding(self, changes: Mapping[str, Tensor]) -> "YoloDetector":
        changed = copy.copy(self)
        changed._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # removed with the copy
        self._checkpoint.write(changes, path := Path(changed._folder.name, self._checkpoint.path.name))
        checkpoint = open_checkpoint(path)
        assert isinstance(checkpoint, OnnxCheckpoint)
        changed._session = Session(checkpoint, [*map(Tap, last_convolutions(checkpoint.graph))])
        return changed

    def describe(self) -> dict[str, str | None]:
        steps = (
            "BGR from 0 to 255, padded at the right and bottom" if self._is_yolox else "RGB from 0 to 1, padded evenly"
        )
        return super().describe() | {
            "architecture": "YOLOX's layout" if self._is_yolox else "Ultralytics' layout",
            "input": f"{steps} to {self._size[0]} × {self._size[1]}",
            "post-processing": f"each cell's best class, then NMS within each class at IoU {self._iou:g}",
        }

    def _fit(self, height: int, width: int) -> tuple[float, tuple[int, int]]:
        """An image's scale in the input, and the padding at its left and top."""
        ratio = min(self._size[0] / height, self._size[1] / width)
        margins = (self._size[1] - round(width * ratio)) // 2, (self._size[0] - round(height * ratio)) // 2
        return ratio, (0, 0) if self._is_yolox else margins

    def _layer(self, output: str, columns: Tensor) -> ScoreLayer:
        graph, tensors = self._checkpoint.graph, self._checkpoint.tensors
        names = list(graph.makers[output].input[1:])
        if len(names) != 2 or not all(name in tensors for name in names):
            raise self.refusal("a convolution that scores its classes has no weight and bias of floats of its own")
        return ScoreLayer(Layer(*names), columns)


def _values(session: Session, checkpoint: OnnxCheckpoint, taps: Sequence[Tap], pixels: Tensor) -> list[Tensor]:
    """The output, then the taps."""
    (given,), output = inputs_of(checkpoint), checkpoint.graph.model.graph.output[0].name
    found = session.run([output, *taps], {given.name: given.array(pixels)})
    return [torch.from_numpy(each).float() for each in found.values()]


def _metadata(checkpoint: OnnxCheckpoint) -> dict[str, object]:
    """Ultralytics writes Python's literals."""
    found = {}
    for each in (each for each in checkpoint.model.metadata_props if each.key in ("names", "imgsz")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found[each.key] = ast.literal_eval(each.value)
    return found


def _size(value: object) -> tuple[int, int] | None:
    sides: Sequence[Any] = value if isinstance(value, list | tuple) else [value] * 2
    return (
        (sides[0], sides[1])
        if len(sides) == 2 and all(type(each) is int and 0 < each <= 8192 for each in sides)
        else None
    )
