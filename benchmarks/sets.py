"""Sets and abstention beside MAPIE's, on published logits: `python -m benchmarks.sets [SPLITS]`.

Needs logits/*.npz under ICTOOL_DATA_ROOT, and benchmarks/requirements.txt.
"""

import sys
import warnings

import numpy as np
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import ic_tool
from benchmarks.captured import PUBLISHED_LOGITS, captured


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its logits."""

    def fit(self, logits, labels=None):
        self.classes_ = np.arange(logits.shape[1])
        return self

    def predict_proba(self, logits):
        return softmax(logits, axis=1)

    def predict(self, logits):
        return logits.argmax(axis=1)


def ours(rule, names, validation, test):
    settings = ic_tool.Settings(scores="logits", decide=rule, prior="rows", dry_run=True)
    try:
        report = ic_tool.calibrate(None, {"validation": validation, "test": test}, settings)
    except ic_tool.InputError as error:
        if "cannot support" not in str(error):
            raise
        return 0.0, np.nan
    return tuple(report.results[-1].metrics[name] for name in names)


def mapie_sets(validation, test):
    wrapper = SplitConformalClassifier(Given().fit(validation[0]), confidence_level=0.9, prefit=True)
    sets = wrapper.conformalize(*validation).predict_set(test[0])[1][:, :, 0]
    return sets.sum(axis=1).mean(), sets[np.arange(len(sets)), test[1]].mean()


def mapie_answers(validation, test):
    """Its control of precision, with "the answer is right" as the positive class."""

    def sureness(logits):
        top = softmax(logits, axis=1).max(axis=1)
        return np.stack([1 - top, top], axis=1)

    controller = BinaryClassificationController(sureness, "precision", target_level=0.95, confidence_level=0.9)
    controller.calibrate(validation[0], (validation[0].argmax(axis=1) == validation[1]).astype(int))
    if controller.best_predict_param is None:
        return 0.0, np.nan
    answered = controller.predict(test[0]).astype(bool)
    return answered.mean(), (test[0].argmax(axis=1) != test[1])[answered].mean()


def main(splits=10):
    warnings.simplefilter("ignore")
    print("| Logits | Set size (coverage) | MAPIE's | Ratio | Answered (wrong) | MAPIE's |\n|---|" + "--:|" * 5)
    for name in PUBLISHED_LOGITS:
        logits, labels = (each.numpy() for each in captured(name).held_out)
        found = []
        for seed in range(splits):
            halves = np.array_split(np.random.default_rng(seed).permutation(len(labels))[:20_000], 2)
            rows = [(logits[each].astype(np.float64), labels[each]) for each in halves]
            sets = ours("coverage=0.9", ("set_size", "coverage"), *rows), mapie_sets(*rows)
            found.append([*sets, ours("error=0.05", ("answered", "selective_error"), *rows), mapie_answers(*rows)])
        means = np.nanmean(found, axis=0)
        cells = [*(f"{size:.2f} ({held:.1%})" for size, held in means[:2]), f"{means[0, 0] / means[1, 0]:.2f}"]
        cells += [f"{share:.1%} ({wrong:.1%})" if share else "Refused" for share, wrong in means[2:]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
