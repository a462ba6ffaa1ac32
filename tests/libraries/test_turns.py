"""Photos whose EXIF tag turns them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.libraries.photos import (
    PLAIN,
    classes_of,
    figures_on,
    mask_loss,
    noise,
    save,
    save_classifier,
    save_segmenter,
)
from tests.reference import figures, loss_and_accuracy, noted, warned

EVALUATE = "evaluate", "model.pt", *PLAIN, "--data"
FIT = "--mode", "O", "--l2", 1, "--no-temperature", "--fit-split", "all", "--allow-mismatch", "--accept", "unseen,worse"


def save_photos(suffix="jpg"):
    """One for each value of the tag."""
    return [save(noise(8, 8), f"photos/{at % 2}/{at}.{suffix}", at + 1) for at in range(8)]


def upright(path):
    return ImageOps.exif_transpose(Image.open(path))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_turn_is_a_doubt_until_the_user_says_what_production_does(ictool, suffix):
    network, paths = save_classifier(), save_photos(suffix)
    for flags in ((), (), ("--no-cache",)):  # the second run finds every row in the cache
        assert "Pass --exif turn" in warned(ictool(*EVALUATE, "photos", *flags))
    assert ictool("calibrate", *EVALUATE[1:], "photos", *FIT).stopped["doubts"] == ["preprocessing"]

    for choice, read in (("turn", upright), ("ignore", Image.open)):
        Path("spec.yaml").write_text(f"test: photos\nimages: {{exif: {choice}}}")
        for outcome in (ictool(*EVALUATE, "photos", "--exif", choice), ictool(*EVALUATE, "spec.yaml")):
            assert (loss_and_accuracy(outcome), warned(outcome)) == (figures_on(network, [*map(read, paths)]), "")


def test_the_choice_is_recorded(ictool):
    save_classifier()
    paths, later = save_photos(), ("evaluate", "model.calibrated.pt", "--data", "photos", "--all-rows", "--json")
    ictool("calibrate", *EVALUATE[1:], "photos", *FIT, "--exif", "turn")
    outcome = ictool(*later)
    assert loss_and_accuracy(outcome) == figures_on(torch.jit.load("model.calibrated.pt"), [*map(upright, paths)])
    assert not warned(outcome)
    assert "fitted with --normalize none --exif turn" in warned(ictool(*later, "--exif", "ignore"))


def test_one_turn_among_many_photos_is_only_noted(ictool):
    save_classifier()
    for at in range(1001):
        save(noise(4, 4), f"photos/{at % 2}/{at}.png", 3 * (at == 500))
    outcome = ictool(*EVALUATE, "photos")
    assert "500.png: has an EXIF tag" in noted(outcome)
    assert "EXIF" not in warned(outcome)


def test_a_tiff_is_turned_once_as_pil_turns_it(ictool):
    network, paths = save_classifier(), save_photos("tiff")
    for flags in ((), ("--exif", "turn")):
        outcome = ictool(*EVALUATE, "photos", *flags)
        assert (loss_and_accuracy(outcome), warned(outcome)) == (figures_on(network, [*map(Image.open, paths)]), "")


def test_a_saved_dataset_is_turned_as_datasets_turns_it(ictool):
    datasets = pytest.importorskip("datasets")
    network, rows = save_classifier(), datasets.Dataset.from_dict({"image": save_photos(), "label": [0, 1] * 4})
    rows.cast_column("image", datasets.Image()).save_to_disk("set")
    outcome = ictool(*EVALUATE, "set")
    expected = figures_on(network, [row["image"] for row in datasets.load_from_disk("set")])
    assert (loss_and_accuracy(outcome), warned(outcome)) == (expected, "")


def test_a_transformers_model_gets_what_its_pipeline_gives_it(ictool):
    transformers = pytest.importorskip("transformers")
    from tests.libraries.tiny_models import tiny_model

    tiny_model("ViTForImageClassification", "vit").save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained("model")
    paths, pipeline = save_photos(), transformers.pipeline("image-classification", "model", device="cpu")
    scores = [sorted(each, key=lambda one: one["label"]) for each in pipeline(paths, function_to_apply="none")]
    outcome = ictool("evaluate", "model", "--data", "photos", "--json")
    expected = figures(torch.tensor([[one["score"] for one in each] for each in scores]), torch.arange(8) % 2)
    assert loss_and_accuracy(outcome) == expected
    assert "EXIF" not in warned(outcome)


def save_pairs(network, turns, seen=upright, mask_turns=False):
    """The photos as their masks were drawn on them, and those masks."""
    images = [seen(save(noise(), f"set/images/{at}.jpg", turn)) for at, turn in enumerate(turns)]
    masks = [classes_of(network, image) for image in images]
    for at, (mask, turn) in enumerate(zip(masks, turns, strict=True)):
        save(Image.fromarray(mask), f"set/masks/{at}.png", turn if mask_turns else None)
    return images, masks


@pytest.mark.parametrize("seen", [upright, Image.open])
def test_masks_show_which_way_up_they_were_drawn(ictool, seen):
    network = save_segmenter()
    expected = mask_loss(network, *save_pairs(network, range(1, 9), seen))
    outcome = ictool(*EVALUATE, "set")
    assert (outcome.metrics["nll"], warned(outcome)) == (expected, "")


@pytest.mark.parametrize("mask_turns", [False, True])
def test_a_mask_is_turned_with_its_photo(ictool, mask_turns):
    network = save_segmenter()
    _, masks = save_pairs(network, [3, 6, 8], Image.open, mask_turns)
    images = [upright(f"set/images/{at}.jpg") for at in range(3)]
    expected = mask_loss(network, images, [np.rot90(mask, k) for mask, k in zip(masks, (2, -1, 1), strict=True)])
    assert ictool(*EVALUATE, "set", "--exif", "turn").metrics["nll"] == expected


def test_half_turns_leave_the_masks_way_up_in_doubt(ictool):
    network = save_segmenter()
    expected = mask_loss(network, *save_pairs(network, [1, 3, 3]))
    assert "Pass --exif turn" in warned(ictool(*EVALUATE, "set"))
    assert ictool(*EVALUATE, "set", "--exif", "turn").metrics["nll"] == expected
