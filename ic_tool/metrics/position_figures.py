"""The figures of pixels or tokens. They are means over positions, and their intervals count rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ic_tool.core.predictions import Predictions
from ic_tool.metrics.bins import calibration_error, equal_mass, equal_width
from ic_tool.metrics.ece_noise import BinSums, EceNoise, noise_of_sums, pools, rarer_outcome
from ic_tool.metrics.evidence import Evidence, by_group
from ic_tool.metrics.intervals import UNKNOWN, accuracy_interval
from ic_tool.metrics.outcomes import Floats, Integers, weigh
from ic_tool.metrics.position_sums import CHANGE_CELLS, PositionSums
from ic_tool.metrics.smooth import smooth_error
from ic_tool.metrics.values import Bin, ClassFigures, Diagrams, Histogram


class PositionFigures:
    """Of some rows. `rows` has the group and the weight of all, and `chosen` are those that count."""

    def __init__(self, sums: PositionSums, rows: Predictions, chosen: Integers) -> None:
        self._sums, self._chosen = sums, chosen[sums.bins[chosen, ..., 0].any(axis=(1, 2))]
        own = rows.take(torch.from_numpy(self._chosen))
        self._weights = np.ones(len(own)) if own.weights is None else own.weights.numpy()
        self._bins = sums.bins[self._chosen]
        self._sizes = self._bins[..., 0].sum(axis=(1, 2))
        self._rows = replace(own, weights=torch.from_numpy(self._weights * self._sizes))

    def __len__(self) -> int:
        return len(self._chosen)

    def evidence(self, seed: int, *, whole: bool) -> Evidence:
        """Unless these are the `whole` of the rows, it lacks the figures that are summed over all."""
        (loss, brier), (_, confidence, right) = self._sums.losses[self._chosen].T, self._bins.sum(axis=(1, 2)).T
        means = {"nll": loss, "accuracy": right, "mean_confidence": confidence, "brier": brier}
        influence = {name: each / self._sizes for name, each in means.items()} | self._shares()
        metrics = {name: self._rows.mean(each) for name, each in influence.items()}
        _, top_label, noise = self._binned_error(self._bins, self._sums.cells, seed)
        claims, cells = (self._bins, self._sums.cells)
        if self._sums.positive.size:
            claims, cells = self._sums.positive[self._chosen], self._sums.positive_cells
        labels, ece, own = self._binned_error(claims, cells, seed)
        own = replace(own, overall=("mean_probability", "base_rate")) if self._sums.positive.size else own
        first = {"nll": metrics["nll"], "accuracy": metrics["accuracy"], "ece": ece}
        metrics = first | metrics | {"top_label_ece": top_label}
        if whole:
            metrics |= self._from_all_rows(cells)
            filled = [each[each[:, 0] > 0].T for each in labels]
            metrics["mce"] = float(np.mean([np.abs((claimed - hits) / size).max() for size, claimed, hits in filled]))
        return Evidence(self._rows, metrics, influence, np.empty(0), noise={"ece": own, "top_label_ece": noise})

    def _binned_error(self, by_row: Floats, cells: Floats, seed: int) -> tuple[list[Floats], float, EceNoise]:
        labels = [each for each in self._total(by_row) if each[:, 0].any()]
        ece = float(np.mean([_error(each) for each in labels]))
        return labels, ece, self._noise(by_row, cells, ece, seed)

    def diagrams(self, names: Sequence[str]) -> Diagrams:
        positive = (each for each in self._reliability(self._sums.positive[self._chosen].sum(axis=1)) if each.rows)
        return Diagrams(
            reliability=tuple(self._reliability(self._bins.sum(axis=1))),
            positive_reliability=tuple(positive),
            per_class=tuple(self._per_class(names)),
        )

    def changes(self, bars: int = 41) -> Histogram:
        counts, middles = self._sums.changes, np.linspace(-1, 1, CHANGE_CELLS)
        reach = float(np.abs(middles[counts > 0]).max()) or 1.0
        heights, edges = np.histogram(middles, bars, (-reach, reach), weights=counts)
        return Histogram(tuple(edges.tolist()), tuple(map(int, heights)), float(np.average(middles, weights=counts)))

    def _total(self, by_row: Floats) -> Floats:
        return np.asarray(np.tensordot(self._weights, by_row, 1))

    def _ratio(self, above: Floats, below: Floats) -> Floats:
        """One value a row, whose mean is the ratio of the sums, averaged over the columns, and varies as that does."""
        totals = self._total(below)
        if not totals.all():
            return np.full(len(self), np.nan)
        ratios = self._total(above) / totals
        pulls = ((above - ratios * below) / totals).mean(axis=1)
        return np.asarray(ratios.mean() + pulls * self._total(self._sizes) / self._sizes)

    def _shares(self) -> dict[str, Floats]:
        overlaps = _of_classes(self._sums.overlaps[self._chosen], 1)
        present, shares = overlaps[..., 2].any(axis=0), {}
        both, predicted, labelled = np.moveaxis(overlaps[:, present], 2, 0)
        if self._sums.positive.size:
            size, claimed, positives = self._sums.positive[self._chosen].sum(axis=(1, 2)).T[..., None]
            hits, called = self._sums.called[self._chosen].T[..., None]
            shares = {"mean_probability": (claimed, size), "base_rate": (positives, size)}
            shares["observed_expected"] = (positives, claimed)
            if self._sums.has_positive_class:
                shares |= {"recall": (hits, positives), "precision": (hits, called)}
                shares["specificity"] = (size - positives - called + hits, size - positives)
        shares["miou"] = (both, predicted + labelled - both)
        both, predicted, labelled = np.moveaxis(overlaps[:, [1] if self._sums.has_positive_class else present], 2, 0)
        shares["dice"] = (2 * both, predicted + labelled)
        return {name: self._ratio(*pair) if pair[0].size else self._sizes * np.nan for name, pair in shares.items()}

    def _from_all_rows(self, by_label: Floats) -> dict[str, float]:
        sums, bins, figures = self._sums, self._bins.shape[2], []
        for cells, gaps in zip(by_label, sums.classwise, strict=True):
            if len(size := cells[cells[:, 0] > 0, 0]):
                (confidence, right), weights = cells[cells[:, 0] > 0, 1:].T / size, size / size.mean()
                by_mass = calibration_error(confidence, right, equal_mass(confidence, bins, weights), weights)
                figures.append(
                    (by_mass, np.abs(gaps).sum() / len(gaps) / size.sum(), smooth_error(confidence, right, weights))
                )
        found = dict(
            zip(("equal_mass_ece", "classwise_ece", "smooth_ece"), np.mean(figures, axis=0).tolist(), strict=True)
        )
        errors = [each.ece for each in self._per_class([""] * len(_of_classes(sums.by_choice))) if each.ece >= 0]
        return found | {"per_class_ece": float(np.mean(errors)) if errors else math.nan}

    def _per_class(self, names: Sequence[str]) -> Iterator[ClassFigures]:
        """Those that have labelled positions."""
        overlaps = self._total(self._sums.overlaps[self._chosen])
        sizes = _of_classes(overlaps[..., 2].sum(axis=1, keepdims=True).repeat(overlaps.shape[1], axis=1))
        columns = names, _of_classes(overlaps).tolist(), sizes.tolist(), _of_classes(self._sums.by_choice)
        for name, (both, predicted, labelled), size, bins in zip(*columns, strict=True):
            if labelled:
                iou, dice = both / (predicted + labelled - both), 2 * both / (predicted + labelled)
                yield ClassFigures(name, labelled / size, iou, dice, _error(bins) if predicted else math.nan)

    def _noise(self, by_row: Floats, by_label: Floats, ece: float, seed: int) -> EceNoise:
        generator, bins = np.random.default_rng(seed % 2**64), self._bins.shape[2]
        pool, weights = pools(self._rows, generator), self._weights / np.average(self._weights, weights=self._sizes)
        sizes, labels = np.bincount(pool, weights * self._sizes), []
        for own, cells in zip(np.moveaxis(by_row, 1, 0), by_label, strict=True):
            if size := float(weights @ own[..., 0].sum(axis=1)):
                gaps = np.zeros((len(sizes), bins))
                np.add.at(gaps, pool, weigh((own[..., 1] - own[..., 2]).T, weights).T * sizes.sum() / size)
                counts, claimed, _ = cells[cells[:, 0] > 0].T
                place = equal_width(claimed / counts, bins)
                doubt = rarer_outcome(claimed / counts, place, bins)
                doubts = [np.bincount(place, counts * each, bins) for each in (doubt, doubt, np.square(doubt))]
                labels.append(BinSums(gaps, np.array(doubts) * sizes.sum() / counts.sum()))
        return noise_of_sums(labels, sizes, ece, seed, generator, grouped=True)

    def _reliability(self, by_row: Floats) -> Iterator[Bin]:
        """From (rows, bins, 3)."""
        count = by_row.shape[1]
        for index, (sizes, claimed, hits) in enumerate(by_row.transpose(1, 2, 0)):
            edges, inside = (index / count, (index + 1) / count), np.flatnonzero(sizes)
            if not len(inside):
                yield Bin(*edges, 0, math.nan, math.nan, UNKNOWN)
                continue
            rows = self._rows.take(torch.from_numpy(inside))
            rows = replace(rows, weights=torch.from_numpy((self._weights * sizes)[inside]))
            confidence, right = claimed[inside] / sizes[inside], hits[inside] / sizes[inside]
            interval = accuracy_interval(by_group(rows, right), grouped=True)
            yield Bin(*edges, int(sizes.sum()), rows.mean(confidence), rows.mean(right), interval)


def _of_classes(values: Floats, axis: int = 0) -> Floats:
    """Axes of (labels, classes) become one: the classes of a lone label, or else each label's "yes"."""
    return np.asarray(values.take(0, axis) if values.shape[axis] == 1 else values.take(1, axis + 1))


def _error(bins: Floats) -> float:
    return float(np.abs(bins[:, 1] - bins[:, 2]).sum() / bins[:, 0].sum())
