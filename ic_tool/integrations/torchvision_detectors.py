"""torchvision's Faster R-CNN, RetinaNet, FCOS and SSD, with their own transforms and post-processing."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ic_tool.backends.detector import Candidates
from ic_tool.backends.torch.detector import NetworkDetector, ScoreLayer
from ic_tool.backends.torch.model import Model
from ic_tool.core.boxes import SAVE_DETECTIONS, Boxes, Scoring, from_corners, mapped
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head

Found = dict[str, Tensor]


def torchvision_detector(model: Model) -> NetworkDetector | None:
    if (library := sys.modules.get("torchvision.models.detection")) is None:  # then it is none of theirs
        return None
    kinds: dict[type, type[_Torchvision]] = {
        library.FasterRCNN: _FasterRcnn,
        library.RetinaNet: _RetinaNet,
        library.FCOS: _Fcos,
        library.ssd.SSD: _Ssd,
    }
    return next((own(model) for kind, own in kinds.items() if isinstance(model.module, kind)), None)


class _Caught(BaseException):
    """Ends a forward pass where its post-processing would begin, with that step's arguments."""


class _Torchvision(NetworkDetector):
    counts_by_id = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.network: Any = model.module
        self.floor, self._is_checked = max(float(self.finisher.score_thresh), 0.0), False

    @property
    def finisher(self) -> Any:
        return self.network

    @abstractmethod
    def _pack(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        """From the post-processing's arguments to logits and geometry."""

    @abstractmethod
    def _post_process(self, logits: Tensor, geometry: Tensor, size: tuple[int, int]) -> Found: ...

    def run(self, given: Tensor) -> Candidates:
        image = (given if given.is_floating_point() else given / 255).to(self.device, self.model.input_dtype)
        with self.running():
            candidates = self._intercepted(image)
            if not self._is_checked:  # a subclass may do more than ictool repeats
                (own,), self._is_checked = self.network([image]), True
                theirs, ours = from_corners(own["boxes"], own["labels"], own["scores"]), self.finish(candidates, None)
                if theirs.shape != ours.shape or not np.allclose(np.sort(theirs, 0), np.sort(ours, 0), atol=1e-3):
                    raise InputError(f"{self.name} changes its detections after torchvision's steps. {SAVE_DETECTIONS}")
        return candidates

    def finish(self, candidates: Candidates, head: Head | None) -> Boxes:
        size, resized = candidates.sizes
        found = self._post_process(mapped(candidates.logits, head), candidates.geometry, resized)
        (found,) = self.network.transform.postprocess([found], [resized], [size])
        return from_corners(found["boxes"], found["labels"], found["scores"])

    def _intercepted(self, image: Tensor) -> Candidates:
        def stop(*arguments: Any) -> None:
            raise _Caught(*arguments)

        self.finisher.postprocess_detections = stop
        try:
            self.network([image])
        except _Caught as caught:
            *arguments, ((height, width),) = caught.args
            return Candidates(*self._pack(*arguments), ((image.shape[1], image.shape[2]), (int(height), int(width))))
        finally:
            del self.finisher.postprocess_detections
        raise InputError(f"{self.name} does not use torchvision's post-processing. {SAVE_DETECTIONS}")


class _FasterRcnn(_Torchvision):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._layer = _part(self, "roi_heads.box_predictor.cls_score")
        self.scoring = Scoring(len(_last_layer(self, self._layer).weight), background=0)

    @property
    def finisher(self) -> Any:
        return self.network.roi_heads

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        return self.stored_layers(_last_layer(self, self._layer), torch.arange(self.scoring.columns))

    def _pack(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        logits, moves, (proposals,) = arguments
        return logits, torch.cat([moves, proposals], 1)

    def _post_process(self, logits: Tensor, geometry: Tensor, size: tuple[int, int]) -> Found:
        parts = self.finisher.postprocess_detections(logits, geometry[:, :-4], [geometry[:, -4:]], [size])
        return {name: each for name, (each,) in zip(("boxes", "scores", "labels"), parts, strict=True)}


class _RetinaNet(_Torchvision):
    """Its post-processing takes a list for each level, so the geometry's last column is the level."""

    _LOGITS: tuple[str, ...] = ("cls_logits",)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.scoring = Scoring(int(_part(self, "head.classification_head.num_classes")))

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        layer = _last_layer(self, _part(self, "head.classification_head.cls_logits"))
        return self.stored_layers(layer, torch.arange(self.scoring.classes))

    def _pack(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        outputs, (anchors,) = arguments
        *logits, moves = (torch.cat(outputs[name], 1)[0] for name in (*self._LOGITS, "bbox_regression"))
        levels = torch.cat([each.new_full((len(each), 1), level) for level, each in enumerate(anchors)])
        return torch.cat(logits, 1) if logits[1:] else logits[0], torch.cat([moves, torch.cat(anchors), levels], 1)

    def _post_process(self, logits: Tensor, geometry: Tensor, size: tuple[int, int]) -> Found:
        counts = geometry[:, -1].unique_consecutive(return_counts=True)[1].tolist()
        parts = dict(zip(self._LOGITS, logits.split(self.scoring.classes, 1), strict=True))
        outputs = {
            name: list(each[None].split(counts, 1))
            for name, each in (parts | {"bbox_regression": geometry[:, :4]}).items()
        }
        return dict(self.network.postprocess_detections(outputs, [list(geometry[:, 4:8].split(counts))], [size])[0])


class _Fcos(_RetinaNet):
    _LOGITS = ("cls_logits", "bbox_ctrness")

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.scoring = Scoring(self.scoring.columns + 1, has_gate=True, power=0.5)

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        gate = _last_layer(self, _part(self, "head.regression_head.bbox_ctrness"))
        return [*super().find_layers(given), *self.stored_layers(gate, torch.tensor([self.scoring.classes]))]


class _Ssd(_Torchvision):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.scoring = Scoring(int(_part(self, "head.classification_head.num_columns")), background=0)

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        levels, columns = _part(self, "head.classification_head.module_list"), torch.arange(self.scoring.columns)
        return [each for level in levels for each in self.stored_layers(_last_layer(self, level), columns)]

    def _pack(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        outputs, (anchors,) = arguments
        return outputs["cls_logits"][0], torch.cat([outputs["bbox_regression"][0], anchors], 1)

    def _post_process(self, logits: Tensor, geometry: Tensor, size: tuple[int, int]) -> Found:
        outputs = {"cls_logits": logits[None], "bbox_regression": geometry[None, :, :4]}
        return dict(self.network.postprocess_detections(outputs, [geometry[:, 4:]], [size])[0])


def _part(detector: _Torchvision, path: str) -> Any:
    found = detector.network
    for name in path.split("."):
        if (found := getattr(found, name, None)) is None:
            raise InputError(f"{detector.name}: has no {path}, so its head is not torchvision's. {SAVE_DETECTIONS}")
    return found


def _last_layer(detector: _Torchvision, module: nn.Module) -> Any:
    """SSDlite's are blocks, and fine-tuning may put one in a layer's place."""
    if not (layers := [each for each in module.modules() if isinstance(each, nn.Linear | nn.Conv2d)]):
        raise detector.refusal("its classes are not scored by a Linear layer or a convolution")
    return layers[-1]
