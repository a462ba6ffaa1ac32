"""transformers' object detectors, through their own image processors."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ic_tool.backends.detector import Candidates
from ic_tool.backends.torch.detector import NetworkDetector, ScoreLayer, as_bytes
from ic_tool.backends.torch.model import Model
from ic_tool.core.boxes import SAVE_DETECTIONS, SCORE, Boxes, Scoring, from_corners, mapped
from ic_tool.core.errors import InputError
from ic_tool.core.head import Head
from ic_tool.integrations.transformers_folder import DETECTORS, quietly


def is_transformers_detector(module: nn.Module) -> bool:
    return hasattr(module, "config") and any(each.__name__.endswith(DETECTORS) for each in type(module).__mro__)


class TransformersDetector(NetworkDetector):
    """Images go in one at a time, so that no padding changes their scores."""

    def __init__(self, model: Model, trust: bool) -> None:
        super().__init__(model)
        folder, transformers = model.checkpoint.path, import_module("transformers")
        if "input_ids" in inspect.signature(model.module.forward).parameters:
            raise InputError(f"{self.name}: finds what a text asks for, and has no classes. {SAVE_DETECTIONS}")
        if not (model.checkpoint.files and folder.is_dir()):
            raise InputError(
                f"{self.name}: needs its image processor. Save both with save_pretrained, and give the folder."
            )
        with quietly(
            transformers, f"{self.name}, its image processor", "Save that in the folder, with save_pretrained."
        ):
            load = transformers.AutoImageProcessor.from_pretrained
            self._processor = load(folder, trust_remote_code=trust, local_files_only=True)
        self.classes = model.classes
        self.scoring = self._scoring()
        threshold = inspect.signature(self._processor.post_process_object_detection).parameters["threshold"].default
        self.usual_threshold = threshold if isinstance(threshold, float) and 0 < threshold < 1 else 0.5
        settings: Any = model.module.config
        if settings.num_labels == 1 and settings.id2label[0] != "LABEL_0":
            self.classes = (str(settings.id2label[0]),)

    def run(self, given: Tensor) -> Candidates:
        image = Image.fromarray(as_bytes(given).permute(1, 2, 0).contiguous().numpy())
        with self.running():
            inputs = self._processor(images=image, return_tensors="pt")
            outputs = self.model.module(**inputs.to(self.model.input_dtype).to(self.device), return_dict=True)
            logits, boxes = outputs.logits[0].cpu(), outputs.pred_boxes[0].cpu()
        if logits.shape[1:] != (self.scoring.columns,):
            raise InputError(
                f"{self.name} gives {logits.shape[-1]:,} logits a box, unlike its config. {SAVE_DETECTIONS}"
            )
        return Candidates(logits, boxes, ((image.height, image.width),))

    def finish(self, candidates: Candidates, head: Head | None) -> Boxes:
        outputs = SimpleNamespace(logits=mapped(candidates.logits, head)[None], pred_boxes=candidates.geometry[None])
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[*candidates.sizes]
        )
        return from_corners(found["boxes"], found["labels"], found["scores"])

    def pruned(self, candidates: Candidates, detections: Boxes) -> Candidates:
        return candidates  # they are few, and some processors keep as many boxes as there are of them

    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]:
        """The last to run with an output for each column. An earlier one may pick the queries, and must stay."""
        ran = list[tuple[nn.Module, Tensor]]()
        with ExitStack() as hooks:
            for layer in self.model.module.modules():
                if isinstance(layer, nn.Linear) and layer.out_features == self.scoring.columns:
                    hooks.enter_context(layer.register_forward_hook(lambda own, _, output: ran.append((own, output))))
            logits = self.run(given).logits
        for layer, output in reversed(ran):
            if torch.equal(output.reshape(-1, self.scoring.columns)[-len(logits) :].cpu(), logits):
                return self.stored_layers(layer, torch.arange(self.scoring.columns))
        raise self.refusal("its logits are not the outputs of one Linear layer")

    def describe(self) -> dict[str, str | None]:
        return super().describe() | {"image processor": type(self._processor).__name__}

    def _scoring(self) -> Scoring:
        """Whichever gives the scores that the processor does, on random logits."""
        settings: Any = self.model.module.config
        count, generator = settings.num_labels, torch.Generator().manual_seed(0)
        for scoring in (Scoring(count), Scoring(count + 1, count)):
            logits = torch.randn(8, scoring.columns, generator=generator)
            try:
                found = self.finish(Candidates(logits, torch.full((8, 4), 0.5), ((100, 100),)), None)
            except Exception:  # it takes other outputs
                continue
            if len(found) and abs(found[:, SCORE].max() - float(scoring.scores(logits).max())) < 1e-6:
                return scoring
        raise InputError(f"{self.name}: its processor scores boxes by no plain softmax or sigmoid. {SAVE_DETECTIONS}")
