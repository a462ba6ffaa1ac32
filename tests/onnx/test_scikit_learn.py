"""What skl2onnx writes: maps of probabilities, class labels in attributes, and weights there too."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from tests.onnx.files import CALIBRATE, EVALUATE, REFIT, run, silence
from tests.reference import draw_labels, figures, loss_and_accuracy, warned

skl2onnx = pytest.importorskip("skl2onnx")

from sklearn.ensemble import RandomForestClassifier  # noqa: E402
from sklearn.linear_model import LogisticRegression, Ridge  # noqa: E402
from sklearn.metrics import log_loss  # noqa: E402
from sklearn.neural_network import MLPClassifier  # noqa: E402

OPSETS = {"": 17, "ai.onnx.ml": 3}


def fitted(estimator, classes, **settings):
    """Trained on cleaner labels than those of rows.npz, so that it is over-confident there."""
    x, classes = torch.randn(400, 4), np.array(classes)
    clean, noisy = (draw_labels(x[:, : len(classes)] * each) for each in (4, 1))
    with silence():
        estimator.fit(x[200:].numpy(), classes[clean[200:]])
    onnx.save(skl2onnx.to_onnx(estimator, x[:1].numpy(), target_opset=OPSETS, **settings), "model.onnx")
    np.savez("rows.npz", x=x[:200], y=classes[noisy[:200]])
    return x[:200], noisy[:200]


@pytest.mark.parametrize("classes", [[3, 7], ["ant", "bee", "cat"]])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), MLPClassifier((8,), solver="lbfgs", alpha=1, random_state=0)]
)
def test_probabilities_in_a_map_are_calibrated_and_the_label_follows_them(ictool, estimator, classes):
    x, y = fitted(estimator, classes)

    outcome = ictool("calibrate", "model.onnx", *CALIBRATE)

    before, after = outcome.json["results"][0]["metrics"], run("model.calibrated.onnx", output=1, X=x)
    assert before["nll"] == pytest.approx(log_loss(y, estimator.predict_proba(x.numpy())), rel=1e-3)
    assert loss_and_accuracy(outcome) == figures(after.log(), y)
    labels = onnxruntime.InferenceSession("model.calibrated.onnx").run(None, {"X": x.numpy()})[0]
    assert labels.tolist() == [classes[each] for each in after.argmax(1)]


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), MLPClassifier((8,), solver="lbfgs", alpha=1, random_state=0)]
)
def test_rows_with_only_some_classes_are_matched_by_the_graphs_own_labels(ictool, estimator, zipmap):
    x, y = fitted(estimator, classes := np.array(["ant", "bee", "cat"]), options={"zipmap": zipmap})
    x, y = x[y > 0], y[y > 0]
    np.savez("rows.npz", x=x, y=classes[y])
    outcome = ictool("evaluate", "model.onnx", *EVALUATE)
    assert loss_and_accuracy(outcome) == figures(run("model.onnx", output=1, X=x).log(), y)


def test_a_forest_has_scikit_learns_loss_and_a_doubt_where_that_is_infinite(ictool):
    x, y = fitted(forest := RandomForestClassifier(5, random_state=0), [0, 1, 2])

    outcome = ictool("evaluate", "model.onnx", *EVALUATE)

    assert outcome.metrics["nll"] == pytest.approx(log_loss(y, forest.predict_proba(x.numpy())), rel=1e-5)
    assert "true loss is infinite" in warned(outcome)
    assert "come from TreeEnsembleClassifier" in ictool("calibrate", "model.onnx", *CALIBRATE).refusal


def test_a_linear_regressor_with_an_input_for_each_column(ictool):
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import make_pipeline

    x = torch.randn(200, 2).numpy()
    y = x @ np.float32([2, -1]) + torch.randn(200).numpy()
    pipeline = make_pipeline(ColumnTransformer([("both", "passthrough", [0, 1])]), Ridge(40)).fit(x, y)
    inputs = [(name, FloatTensorType([None, 1])) for name in ("age", "size")]
    onnx.save(skl2onnx.convert_sklearn(pipeline, initial_types=inputs, target_opset=OPSETS), "model.onnx")
    np.savez("rows.npz", age=x[:, 0], size=x[:, 1], y=y)
    np.savetxt("rows.csv", np.column_stack([x[:, ::-1], y]), delimiter=",", header="size,age,target", comments="")
    Path("spec.yaml").write_text("test: rows.csv\ntable: {inputs: {age: [age], size: [size]}}")

    for data in ("rows.npz", "spec.yaml"):
        outcome = ictool("calibrate", "model.onnx", "--data", data, *REFIT, "--json", "--force")

        predictions = run("model.calibrated.onnx", age=x[:, :1], size=x[:, 1:])[:, 0].numpy()
        assert outcome.metrics["rmse"] == pytest.approx(np.sqrt(np.mean((predictions - y) ** 2)), rel=1e-4)
        assert outcome.metrics["rmse"] < outcome.json["results"][0]["metrics"]["rmse"]
