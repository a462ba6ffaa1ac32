"""A detector's scores: the chance that a box matches an object of its class.

Two models give different boxes, so each figure is a ratio of sums over the images, and it is those that pair up.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ic_tool.core.errors import listing
from ic_tool.core.predictions import Labelling, Predictions, Units
from ic_tool.metrics.bins import calibration_error, equal_width
from ic_tool.metrics.catalogue import AT_THRESHOLD, DETECTION, METRICS, RATES, Metric
from ic_tool.metrics.diagrams import confidence_bins
from ic_tool.metrics.ece_noise import EceNoise, ece_noise
from ic_tool.metrics.evidence import Evidence
from ic_tool.metrics.findings import Findings, findings_of
from ic_tool.metrics.outcomes import Floats, Integers, Outcomes
from ic_tool.metrics.positive_class import USUAL_THRESHOLD, called_positive
from ic_tool.metrics.slices import Part, parts_by_value
from ic_tool.metrics.values import CategoryFigures, Diagrams, NoiseFloor
from ic_tool.tasks.binary import Binary

NAMES = ("no match", "match")
USUAL_CAUSES = (
    "The usual causes are categories that are matched with the wrong classes (--classes lists the model's, in its "
    "order), boxes in another format (COCO's is x, y, width, height, in pixels), and a preprocessing that is not the "
    "model's."
)
_METRICS = (*(METRICS[name] for name in ("nll", "ece", "brier")), *RATES, *AT_THRESHOLD[:2], *DETECTION)
_LEAST_AP50 = 0.02
_FEWEST_OBJECTS, _NEARLY_ALL = 4, 0.8


@dataclass(frozen=True, eq=False, kw_only=True)
class _ImagesPart(Part):
    """With their objects too, and not only their detections."""

    images: Integers

    def of(self, predictions: Predictions) -> Predictions:
        found = findings_of(predictions).of_images(self.images)
        return found.decisions(predictions.threshold).under(predictions.decision)

    def size(self, predictions: Predictions) -> int:
        return len(self.images)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClassPart(Part):
    category: int

    def of(self, predictions: Predictions) -> Predictions:
        found = findings_of(predictions).of_class(self.category)
        return found.decisions(predictions.threshold).under(predictions.decision)

    def size(self, predictions: Predictions) -> int:
        """The images in which it is, or is detected."""
        found = findings_of(predictions).of_class(self.category)
        return len(np.union1d(found.object_images, found.images[found.is_judged]))


class Detection(Binary):
    finds_boxes = True

    def metrics_of(self, labelling: Labelling) -> tuple[Metric, ...]:
        return _METRICS

    def headline(self, predictions: Predictions, bins: int) -> dict[str, float]:
        claims = self._scores(predictions)
        scores, hits = claims.confidence[0], claims.correct[0]
        return {
            "nll": float(claims.loss.mean()),
            "ece": calibration_error(scores, hits, equal_width(scores, bins)),
            "mean_probability": float(scores.mean()),
            "base_rate": float(hits.mean()),
        }

    def evidence(self, predictions: Predictions, bins: int, seed: int) -> Evidence:
        found, claims = findings_of(predictions), self._scores(predictions)
        groups, scores, hits = found.groups[found.images[found.is_judged]], claims.confidence[0], claims.correct[0]
        called = called_positive(predictions.outputs[:, 0].numpy(), predictions.threshold or USUAL_THRESHOLD)

        def sums(values: np.ndarray | None = None) -> Floats:
            return np.bincount(groups, values, found.group_count).astype(np.float64)

        objects, counts = np.bincount(found.groups[found.object_images], minlength=found.group_count), sums()
        ratios = {
            "nll": (sums(claims.loss), counts),
            "brier": (sums(claims.brier), counts),
            "mean_probability": (sums(scores), counts),
            "base_rate": (sums(1.0 * hits), counts),
            "observed_expected": (sums(1.0 * hits), sums(scores)),
            "recall": (sums(1.0 * hits * called), 1.0 * objects),
            "precision": (sums(1.0 * hits * called), sums(1.0 * called)),
            "detections": (counts, 1.0 * np.bincount(found.groups)),
        }
        influence = {name: _ratio_influence(*pair) for name, pair in ratios.items()}
        metrics = {name: float(above.sum() / (below.sum() or math.nan)) for name, (above, below) in ratios.items()}
        metrics |= found.ap | {"ece": self.headline(predictions, bins)["ece"] if len(scores) else math.nan}
        owners = found.images[found.is_judged]
        by_image = np.bincount(owners, scores, len(found.groups)) / np.bincount(owners, None, len(found.groups)).clip(1)
        return Evidence(
            predictions,
            {each.name: metrics[each.name] for each in _METRICS},
            influence | found.ap_influence,
            by_image[None],
            noise={"ece": _noise(claims, groups, counts, metrics["ece"], bins, seed)},
            cases={"recall": int(objects.sum()), "precision": int(called.sum()), "base_rate": len(scores)},
        )

    def diagram(self, evidence: Evidence, names: Sequence[str], bins: int, seed: int) -> Diagrams:
        claims, rows = self._scores(evidence.predictions), evidence.predictions
        categories = _categories(findings_of(rows), claims, bins)
        return Diagrams(reliability=confidence_bins(claims, rows, bins), per_category=tuple(categories))

    def parts(self, predictions: Predictions, names: Sequence[str]) -> list[Part]:
        names = findings_of(predictions).names
        return [_ClassPart(name, category=place) for place, name in enumerate(names)]

    def parts_by_value(self, predictions: Predictions, column: str, values: Sequence[str]) -> list[Part]:
        parts = parts_by_value(column, values)
        return [_ImagesPart(each.name, images=each.rows.numpy()) for each in parts if each.rows is not None]

    def mismatch(self, predictions: Predictions, labelling: Labelling) -> str | None:
        found = findings_of(predictions)
        misnamed = listing([f'"{found.names[own]}" as "{found.names[other]}"' for own, other in _misnamed(found)], 4)
        if (ap := found.ap["ap50"]) < _LEAST_AP50:
            sign = f" It finds {misnamed}." * bool(misnamed)
            return f"AP at IoU 0.5 is {ap:.1%}, which is near zero.{sign} {USUAL_CAUSES}"
        if misnamed:
            return f"it finds {misnamed}, so its classes seem to be in another order. --classes lists them."
        return None

    def with_missed(self, predictions: Predictions) -> Predictions:
        found, images = findings_of(predictions), len(findings_of(predictions).groups)
        matched = np.bincount(found.images[found.is_judged & found.hits[:, 0]], minlength=images)
        missed = np.repeat(np.arange(images), np.bincount(found.object_images, minlength=images) - matched)
        owners, ones = np.append(found.images[found.is_judged], missed), torch.ones(len(missed), 1, dtype=torch.float64)
        return replace(
            predictions,
            outputs=torch.cat([predictions.outputs, -torch.inf * ones]),
            targets=torch.cat([predictions.targets, ones]),
            groups=torch.from_numpy(found.groups[owners]),
            owners=torch.from_numpy(owners),
        )

    def doubt(self, predictions: Predictions) -> str | None:
        return None  # a poor ranking shows in AP, and a high loss is what a calibration is for

    def _scores(self, predictions: Predictions) -> Outcomes:
        return self._claims(self.outcomes(predictions), predictions)


def _ratio_influence(above: np.ndarray, below: np.ndarray) -> Floats:
    size = float(below.mean()) or math.nan
    ratio = above.mean() / size
    return np.asarray(ratio + (above - ratio * below) / size)


def _noise(claims: Outcomes, groups: np.ndarray, counts: Floats, ece: float, bins: int, seed: int) -> EceNoise:
    """An image with no detection gets one of no weight, so that every model has the same draws for the same image."""
    empty, overall = np.flatnonzero(counts == 0), ("mean_probability", "base_rate")
    if not len(groups):
        return EceNoise(np.full((2, 1), math.nan), NoiseFloor(math.nan, math.nan), overall)
    scores, hits, weights = (
        np.append(each, np.zeros(len(empty)))
        for each in (claims.confidence[0], claims.correct[0], np.ones(len(groups)))
    )
    units = Units(groups=torch.from_numpy(np.append(groups, empty)), weights=torch.from_numpy(weights))
    noise = ece_noise(replace(claims, confidence=scores[None], correct=hits[None]), units, ece, bins, seed)
    return replace(noise, overall=overall)


def _categories(found: Findings, claims: Outcomes, bins: int) -> Iterator[CategoryFigures]:
    classes, objects = found.classes[found.is_judged], np.bincount(found.object_classes, minlength=len(found.names))
    for place in range(len(found.names)):
        own, ap = classes == place, found.precisions[place]
        scores, hits, loss, ece = claims.confidence[0, own], claims.correct[0, own], math.nan, math.nan
        if own.any():
            loss, ece = float(claims.loss[own].mean()), calibration_error(scores, hits, equal_width(scores, bins))
        yield CategoryFigures(found.names[place], int(objects[place]), len(scores), float(ap.mean()), loss, ece)


def _misnamed(found: Findings) -> list[tuple[int, int]]:
    """Classes that are nearly always found as another, which is itself not found as what it is.

    One such class, or several that are all taken for the same, may be a weakness of the model. So those are none.
    """
    totals = np.bincount([own for own, _ in found.called], [*found.called.values()], len(found.names))
    pairs = [
        (own, other)
        for (own, other), count in found.called.most_common()
        if own != other
        and count >= max(_FEWEST_OBJECTS, _NEARLY_ALL * totals[own])
        and found.called[other, other] <= (1 - _NEARLY_ALL) * totals[other]
    ]
    return pairs if len({other for _, other in pairs}) > 1 else []
