"""Other libraries' calibrators, each with its defaults: validation logits and labels in, test probabilities out.

Install them with `pip install -r benchmarks/requirements.txt`. Logits are (rows, classes) in float64.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

Peer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _probmetrics(method: str, logits: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    from probmetrics.calibrators import get_calibrator

    calibrator = get_calibrator(method)
    calibrator.fit(softmax(logits, 1), labels)
    return calibrator.predict_proba(softmax(test, 1))


def _netcal(method: str, logits: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    from netcal import scaling

    calibrator = getattr(scaling, method)()
    if logits.shape[1] == 2:
        positive = calibrator.fit(softmax(logits, 1)[:, 1], labels).transform(softmax(test, 1)[:, 1])
        return np.stack([1 - positive, positive], 1)
    return calibrator.fit(softmax(logits, 1), labels).transform(softmax(test, 1))


def scikit_learn(method: str, logits: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator

    class Logits(ClassifierMixin, BaseEstimator):
        def fit(self, x, y):
            self.classes_ = np.arange(x.shape[1])
            return self

        def decision_function(self, x):
            return x[:, 1] - x[:, 0] if x.shape[1] == 2 else x

        def predict(self, x):
            return x.argmax(1)

    # It cannot predict for a class that it has not seen, so each such class gets one row of no weight.
    missing = np.setdiff1d(np.arange(logits.shape[1]), labels)
    weights = np.r_[np.ones(len(labels)), np.zeros(len(missing))] if len(missing) else None
    if len(missing):
        logits, labels = np.r_[logits, logits[: len(missing)]], np.r_[labels, missing]
    # One split of all the rows: the frozen model is not trained, and rare classes would defeat stratified folds.
    rows = np.arange(len(labels))
    model = FrozenEstimator(Logits().fit(logits, labels))
    calibrator = CalibratedClassifierCV(model, method=method, cv=[(rows, rows)], ensemble=True)
    return calibrator.fit(logits, labels, sample_weight=weights).predict_proba(test)


PEERS: dict[str, Peer] = {
    "temperature": partial(_probmetrics, "temp-scaling"),
    "probmetrics SMS": partial(_probmetrics, "sms"),
    "probmetrics SVS": partial(_probmetrics, "svs"),
    "probmetrics affine": partial(_probmetrics, "affine-scaling"),  # Platt scaling, for two classes
    "netcal temperature": partial(_netcal, "TemperatureScaling"),
    "netcal logistic": partial(_netcal, "LogisticCalibration"),
    "scikit-learn temperature": partial(scikit_learn, "temperature"),
    "scikit-learn sigmoid": partial(scikit_learn, "sigmoid"),
    "scikit-learn isotonic": partial(scikit_learn, "isotonic"),
}
