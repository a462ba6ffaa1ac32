"""A detector whose weights are at hand: the layers that score its classes, and the proof that they do nothing else."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ic_tool.backends.detector import Detector
from ic_tool.backends.torch.devices import full_precision
from ic_tool.backends.torch.layers import Layer
from ic_tool.backends.torch.model import Model, attribute
from ic_tool.backends.torch.readouts import refuse_overflow
from ic_tool.core.boxes import SAVE_DETECTIONS, mapped
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.head import Head


class ScoreLayer(NamedTuple):
    layer: Layer
    columns: Tensor  # of the logits, for each of its outputs


class NetworkDetector(Detector):
    def __init__(self, model: Model) -> None:
        self.model, self.name, self.device = model, model.checkpoint.name, torch.device("cpu")
        self._changes: Mapping[str, Tensor] = {}

    @abstractmethod
    def find_layers(self, given: Tensor) -> Sequence[ScoreLayer]: ...

    def on(self, device: torch.device) -> None:
        self.model, self.device = self.model.on(device), device

    def describe(self) -> dict[str, str | None]:
        return {
            "format": self.model.checkpoint.format,
            "architecture": self.model.architecture,
            "device": self.device.type,
            "score_floor": f"{self.floor:g}" if self.floor else None,
        }

    def prove(self, images: Iterable[Tensor]) -> None:
        """Random scales and offsets in those layers must give just that change of the logits, and move no box."""
        for given in images:
            if len((found := self.run(given)).logits):  # with no proposal, an image would prove nothing
                break
        self.layers, self._proof = self.find_layers(given), (given, found)
        draws = torch.rand(2, self.scoring.columns, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        head = Head(0.5 + draws[0], 4 * draws[1] - 2)
        if fault := self.fault(self.holding(self.changes(head)), head):
            raise self.refusal(f"with random weights in {self.layers[0].layer.name}, {fault}")

    def fault(self, changed: Detector, head: Head | None) -> str | None:
        """What is wrong with a model that should be this one under that head."""
        (given, old), slack = self._proof, max(1e-4, 8 * self._rounding)
        new, wanted = changed.run(given), mapped(old.logits, head).cpu()
        if new.geometry.shape != old.geometry.shape or not _close(new.geometry.cpu(), old.geometry.cpu(), 1e-4):
            return "its boxes move"
        return None if _close(new.logits.cpu(), wanted, slack) else "its scores are not those of that layer alone"

    def changes(self, head: Head) -> dict[str, Tensor]:
        """In the checkpoint's dtypes."""
        assert head.bias is not None
        tensors, changes = self.model.checkpoint.tensors, dict[str, Tensor]()
        for layer, columns in self.layers:
            old, scales = layer.read(tensors), head.weight[columns]
            assert old.bias is not None
            changes |= layer.as_stored(
                Head(old.weight * scales[:, None], old.bias * scales + head.bias[columns]), tensors
            )
        refuse_overflow(self.name, changes)
        return changes

    def holding(self, changes: Mapping[str, Tensor]) -> "NetworkDetector":
        changed = copy.copy(self)
        changed._changes = changes
        return changed

    def rounded(self, head: Head) -> Detector | None:
        return self.holding(self.changes(head)) if self._rounding > torch.finfo(torch.float32).eps else None

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.name}: cannot be calibrated in its weights, since {cause}. {SAVE_DETECTIONS}")

    def stored_layers(self, module: nn.Module, columns: Tensor) -> list[ScoreLayer]:
        """Each copy that the checkpoint has of a Linear layer or a convolution."""
        if not isinstance(module, nn.Linear | nn.Conv2d) or module.bias is None:
            raise self.refusal("its classes are not scored by a Linear layer or a convolution with a bias")
        live = self.model.live_tensors()
        weights, biases = ([name for name in live if live[name] is own] for own in (module.weight, module.bias))
        if not weights or len(weights) != len(biases):
            raise self.refusal("the layer that scores its classes is changed as it loads")
        return [
            ScoreLayer(Layer(*pair), columns[torch.arange(len(module.bias)) % len(columns)])
            for pair in zip(sorted(weights), sorted(biases), strict=True)
        ]

    @contextmanager
    def running(self) -> Iterator[None]:
        """With any changed weights in place."""
        live = [(attribute(self.model.module, self.model.attributes[name]), new) for name, new in self._changes.items()]
        kept = [each.data for each, _ in live]
        try:
            for tensor, new in live:
                tensor.data = new.to(tensor)
            with torch.no_grad(), full_precision(self.device):
                yield
        except InputError:
            raise
        except Exception as error:  # a model may raise anything
            raise InputError(
                f"{self.name} fails on this image ({type(error).__name__}: {first_line(error)}). Check both."
            ) from error
        finally:
            for (tensor, _), old in zip(live, kept, strict=True):
                tensor.data = old

    @cached_property
    def _rounding(self) -> float:
        return max(torch.finfo(self.model.checkpoint.tensors[each.layer.weight].dtype).eps for each in self.layers)


def as_bytes(picture: Tensor) -> Tensor:
    """For a model whose preprocessing starts from a photo."""
    if len(picture) not in (1, 3) or (picture.is_floating_point() and not 0 <= picture.min() <= picture.max() <= 1):
        raise InputError("is not a plain RGB image. Take the normalisation out of the Dataset: the model has its own.")
    return ((255 * picture).round().byte() if picture.is_floating_point() else picture).expand(3, -1, -1)


def _close(found: Tensor, wanted: Tensor, slack: float) -> bool:
    if found.shape != wanted.shape or not wanted.numel():
        return found.shape == wanted.shape
    return bool(((found - wanted).abs() <= slack * (1 + wanted.abs().amax(0))).all())
