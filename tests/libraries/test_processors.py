"""A model's own image processor does the work, through flags, the cache and the record."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

from tests.reference import figures, loss_and_accuracy, noted, warned

transformers = pytest.importorskip("transformers")
pytest.importorskip("timm")

from tests.libraries.differential import REFIT, save_picture, tiny_processor  # noqa: E402
from tests.libraries.tiny_models import CLASSES, tiny_model  # noqa: E402

EVALUATE = "--data", "photos", "--all-rows", "--json"
Y = torch.arange(6) % CLASSES


@pytest.fixture
def photos():
    return [
        Image.open(save_picture(f"photos/{label}/{at}.jpg", "RGB", 640, 427)) for at, label in enumerate(Y.tolist())
    ]


def save_resnet(processor, **settings):
    tiny_model("ResNetForImageClassification", "resnet").save_pretrained("model")
    tiny_processor(processor, **settings).save_pretrained("model")


def logits_of(folder, pixels):
    return transformers.AutoModelForImageClassification.from_pretrained(folder)(pixels).logits.detach()


def by_library(folder, images):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return figures(logits_of(folder, processor(images, return_tensors="pt")["pixel_values"]), Y)


def edit_processor(folder, dropped=(), **changes):
    path = Path(folder, "preprocessor_config.json")
    settings = {key: each for key, each in json.loads(path.read_text()).items() if key not in dropped}
    path.write_text(json.dumps(settings | changes))


@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}}),
        ("DPTImageProcessor", {"keep_aspect_ratio": True, "ensure_multiple_of": 8}),
        ("MobileViTImageProcessor", {}),
    ],
)
def test_a_processor_is_followed_through_the_cache_and_the_record(ictool, photos, processor, settings):
    save_resnet(processor, **settings)

    assert loss_and_accuracy(ictool("calibrate", "model", "--data", "photos", *REFIT)) == by_library("new", photos)

    flags = ictool("inspect", "new", "--json").json["preprocessing"].split()
    for folder, stated in [("model", ()), ("new", ()), ("new", flags)]:
        outcome = ictool("evaluate", folder, *EVALUATE, *stated)
        assert (loss_and_accuracy(outcome), warned(outcome)) == (by_library(folder, photos), "")


def test_arrays_and_a_dataset_go_through_the_processor_too(ictool, photos):
    save_resnet("MobileViTImageProcessor")
    np.savez("rows.npz", x=np.stack(photos), y=Y)
    Path("own.py").write_text("import torchvision\ndef rows(): return torchvision.datasets.ImageFolder('photos')")
    for data in ("rows.npz", "own.py:rows"):
        assert loss_and_accuracy(ictool("evaluate", "model", "--data", data, "--json")) == by_library("model", photos)


def test_a_changed_processor_is_not_answered_from_the_cache(ictool, photos):
    save_resnet("MobileViTImageProcessor")
    ictool("calibrate", "model", "--data", "photos", *REFIT)
    edit_processor("new", do_flip_channel_order=False)
    assert loss_and_accuracy(ictool("evaluate", "new", *EVALUATE)) == by_library("new", photos)
    edit_processor("new", size={"shortest_edge": 99})
    outcome = ictool("evaluate", "new", *EVALUATE)
    assert loss_and_accuracy(outcome) == by_library("new", photos)
    assert "the calibration was fitted with" in warned(outcome)


def test_a_flag_changes_one_step_of_a_plain_processor(ictool, photos):
    save_resnet("ConvNextImageProcessor", resample=3)
    steps = [transforms.Resize(80, 3), transforms.CenterCrop(64), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    expected = figures(logits_of("model", torch.stack([*map(transforms.Compose(steps), photos)])), Y)
    outcome = ictool("evaluate", "model", *EVALUATE, "--resize", 80)
    assert (loss_and_accuracy(outcome), warned(outcome)) == (expected, "")


def test_a_flag_drops_no_other_step_in_silence(ictool, photos):
    save_resnet("MobileViTImageProcessor")
    assert "which does more than those steps" in warned(ictool("evaluate", "model", *EVALUATE, "--resize", 80))
    edit_processor("model", size={"shortest_edge": 80})
    assert loss_and_accuracy(ictool("evaluate", "model", *EVALUATE)) == by_library("model", photos)

    save_resnet("DPTImageProcessor", keep_aspect_ratio=True)
    assert "which does more than" in warned(ictool("evaluate", "model", *EVALUATE, "--normalize", "none"))
    assert not warned(ictool("evaluate", "model", *EVALUATE, "--resize", "64x64"))


@pytest.mark.parametrize(
    ("processor", "is_plain"), [("ConvNextImageProcessor", True), ("MobileViTImageProcessor", False)]
)
def test_a_copy_with_no_processor_gets_the_recorded_steps_if_they_repeated_it(ictool, photos, processor, is_plain):
    save_resnet(processor)
    ictool("calibrate", "model", "--data", "photos", *REFIT)
    Path("new/preprocessor_config.json").unlink()
    assert ("this copy has none" in warned(ictool("evaluate", "new", *EVALUATE))) != is_plain
    shutil.copy("model/preprocessor_config.json", "new")
    assert loss_and_accuracy(ictool("evaluate", "new", *EVALUATE)) == by_library("new", photos)


def test_a_processor_that_fails_does_not_stop_data_that_needs_none(ictool):
    save_resnet("ViTImageProcessor", image_mean=[0.5] * 5, image_std=[0.5] * 5)
    np.savez("rows.npz", x=(x := torch.randn(6, 3, 64, 64)), y=Y)
    outcome = ictool("evaluate", "model", "--data", "rows.npz", "--json")
    assert (loss_and_accuracy(outcome), warned(outcome)) == (figures(logits_of("model", x), Y), "")
    assert "is not used, since it fails" in ictool("inspect", "model", "--json").json["warnings"][0]


def test_the_older_key_for_reduced_labels_counts(ictool):
    (network := tiny_model("SegformerForSemanticSegmentation", "segformer")).save_pretrained("model")
    (processor := tiny_processor("SegformerImageProcessor", do_reduce_labels=True)).save_pretrained("model")
    images = [Image.open(save_picture(f"set/images/{at}.png", "RGB", 64, 64)) for at in range(3)]
    masks = [Image.fromarray(each) for each in np.random.default_rng(0).integers(0, CLASSES, (3, 64, 64), np.uint8)]
    Path("set/masks").mkdir()
    for at, mask in enumerate(masks):
        mask.save(f"set/masks/{at}.png")
    expected = pytest.approx(network(**processor(images, masks, return_tensors="pt")).loss.item(), rel=1e-4)

    edit_processor("model", reduce_labels=True, do_reduce_labels=False)  # as transformers 5 saves such a one again
    assert "Keep only the one" in warned(ictool("evaluate", "model", "--data", "set", "--json"))
    edit_processor("model", ["do_reduce_labels"])
    outcome = ictool("evaluate", "model", "--data", "set", "--json")

    assert outcome.metrics["nll"] == expected
    assert "0 in a mask is no label" in noted(outcome)


def test_masks_are_refused_under_a_processor_that_turns_the_image(ictool):
    (network := tiny_model("SegformerForSemanticSegmentation", "segformer")).save_pretrained("model")
    processor = tiny_processor("DonutImageProcessor", size={"height": 96, "width": 64}, do_align_long_axis=True)
    processor.save_pretrained("model")
    image, y = Image.open(save_picture("set/images/0.png", "RGB", 96, 64)), torch.randint(CLASSES, (1, 64, 96))
    Path("set/masks").mkdir()
    Image.fromarray(y[0].byte().numpy()).save("set/masks/0.png")
    assert "turns or rearranges it" in ictool("evaluate", "model", "--data", "set").refusal

    x, y = processor(image, return_tensors="pt")["pixel_values"], y.rot90(-1, (1, 2))
    np.savez("rows.npz", x=x, y=y)
    expected = F.cross_entropy(F.interpolate(network(x).logits, (96, 64), mode="bilinear"), y).item()
    assert ictool("evaluate", "model", "--data", "rows.npz", "--json").metrics["nll"] == pytest.approx(expected, 1e-4)
