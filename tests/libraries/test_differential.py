"""A quick sample of `python -m benchmarks.libraries`."""

import pytest

pytest.importorskip("transformers")
pytest.importorskip("timm")

from tests.libraries.differential import AGREES, cases, check

SAMPLE = (
    "ViTForImageClassification ViTImageProcessor",
    "MobileViTForImageClassification MobileViTImageProcessor",
    "ImageGPTForImageClassification ImageGPTImageProcessor",
    "Siglip2ForImageClassification Siglip2ImageProcessor",
    "ResNetForImageClassification ConvNextImageProcessor crop_pct",
    "ResNetForImageClassification DPTImageProcessor keep_aspect_ratio ensure_multiple_of",
    "SegformerForSemanticSegmentation ConvNextImageProcessor crop_pct",
    "SegformerForSemanticSegmentation DPTImageProcessor keep_aspect_ratio ensure_multiple_of",
    "SegformerForSemanticSegmentation DPTImageProcessor do_resize do_pad size_divisor",
    "MobileViTForSemanticSegmentation MobileViTImageProcessor",
    "RobertaForTokenClassification ByT5Tokenizer",
    "RoCBertForSequenceClassification RoCBertTokenizer",
    "RobertaForTokenClassification BertweetTokenizer",
    "LlamaForTokenClassification tokenizer.json",
    "test_resnet border",
)


@pytest.mark.parametrize("case", [each for each in cases() if str(each) in SAMPLE], ids=str)
def test_the_library_gives_the_reported_loss_before_and_after(ictool, case):
    assert check(case, ictool) == (AGREES, "")
