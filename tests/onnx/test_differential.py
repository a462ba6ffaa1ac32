"""A sample of the files that `python -m benchmarks.onnx_files` runs: each maker and each conversion once."""

import pytest

from tests.onnx.differential import check
from tests.onnx.files import HAS_DYNAMO

SAMPLE = {
    "PickedStep / dynamo / plain": "calibrated: O",
    "Smoothed / opset 11 / plain": "calibrated: O",
    "LogScale / unfolded, fixed batch / plain": "calibrated: T",
    "OneLogit / opset 17 / external data": "calibrated: O",
    "Softmaxed / opset 17 / float16": "calibrated: O",
    "Pooled / opset 17 / float16 inside": "calibrated: O",
    "OneSigmoid / opset 17 / optimised extended": "calibrated: O",
    "Signal / opset 17 / quantised dynamic": "refused: ConvInteger",
    "ChannelsLast / opset 17 / quantised QDQ": "refused: QuantizeLinear",
    "Softmaxed / opset 17 / quantised QOperator": "refused: QGemm",
    "LogSoftmaxed / opset 17 / quantised QDQ": "refused: QuantizeLinear",
    "Vector / opset 17 / quantised dynamic body": "calibrated: O",
    "WithEmbedding / opset 17 / float16 inside": "calibrated: O",
    "SurestStep / opset 17 / plain": "refused: GatherElements",
    "logistic / skl2onnx / two words, ZipMap": "calibrated: O",
    "MLP / skl2onnx / 1 to 3": "calibrated: O",
    "forest / skl2onnx / three words, ZipMap": "refused: TreeEnsembleClassifier",
}


@pytest.mark.parametrize("name", SAMPLE)
def test_a_file_gives_onnxruntimes_outputs_or_is_refused_by_its_operator(ictool, name):
    if "skl2onnx" in name:
        pytest.importorskip("skl2onnx")
    if "dynamo" in name and not HAS_DYNAMO:
        pytest.skip("needs torch's newer exporter")
    assert check(ictool, name) == SAMPLE[name]
