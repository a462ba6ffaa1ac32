"""Masks as published sets name, number and store them."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.libraries.photos import PLAIN, classes_of, mask_loss, noise, save, save_segmenter
from tests.libraries.test_image_files import save_deep_png
from tests.reference import warned

EVALUATE = "evaluate", "model.pt", *PLAIN, "--data"


def pairs(classes=3):
    network, images = save_segmenter(classes), [noise(8, 10 + at) for at in range(4)]
    return network, images, [classes_of(network, image) for image in images]


def save_pairs(images, masks, image_name="images/{}.png", mask_name="masks/{}.png"):
    for at, (image, mask) in enumerate(zip(images, masks, strict=True)):
        save(image, f"set/{image_name.format(at)}")
        save(Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask, f"set/{mask_name.format(at)}")


@pytest.mark.parametrize("column", ["label", "annotation"])
def test_masks_in_an_image_column_of_datasets(ictool, column):
    datasets = pytest.importorskip("datasets")
    network, images, masks = pairs()
    rows = datasets.Dataset.from_dict({"pixel_values": images, column: [*map(Image.fromarray, masks)]})
    rows.save_to_disk("set")
    rows.to_parquet("set.parquet")
    for data in ("set", "set.parquet"):
        assert ictool(*EVALUATE, data).metrics["nll"] == mask_loss(network, images, masks)
    flags = "--mode", "T", "--fit-split", "all", "--allow-mismatch", "--accept", "unseen,shares"
    assert ictool("calibrate", *EVALUATE[1:], "set", *flags).json["verdict"] != "stopped"


def test_masks_listed_in_a_table(ictool):
    network, images, masks = pairs()
    save_pairs(images, masks)
    Path("set/list.csv").write_text("image,mask\n" + "".join(f"images/{at}.png,masks/{at}.png\n" for at in range(4)))
    assert ictool(*EVALUATE, "set/list.csv").metrics["nll"] == mask_loss(network, images, masks)


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("images/0cdf{}b_01.bmp", "masks/0cdf{}b_01_mask.gif"),
        ("images/ulm_{}_leftImg8bit.png", "masks/ulm_{}_gtFine_labelIds.png"),
        ("images/img00{}.png", "masks/mask00{}.tif"),
        ("images/{}.tif", "images/{}_mask.tif"),
    ],
)
def test_masks_whose_names_add_to_the_images(ictool, image_name, mask_name):
    network, images, masks = pairs()
    save_pairs(images, masks, image_name, mask_name)
    Path("spec.yaml").write_text(f"test: {{images: set/images, masks: set/{Path(mask_name).parent}}}")
    assert ictool(*EVALUATE, "spec.yaml").metrics["nll"] == mask_loss(network, images, masks)
    Path("set", mask_name.format(2)).unlink()
    assert f"{Path(image_name.format(2))}: has no mask" in ictool(*EVALUATE, "spec.yaml").refusal


def test_the_masks_of_another_split_are_not_paired(ictool):
    save_pairs(*pairs()[1:], "images/train_{}.png", "masks/val_{}.png")
    assert "is a mask with no image" in ictool(*EVALUATE, "set").refusal


@pytest.mark.parametrize("counts_from_one", [True, False])
def test_a_label_past_the_last_class_has_two_remedies(ictool, counts_from_one):
    network, images, masks = pairs()
    is_void = [np.random.default_rng(0).random(mask.shape) < 0.2 for mask in masks]
    stored = [
        np.where(*each)
        for each in zip(is_void, [0 if counts_from_one else 3] * 4, [m + counts_from_one for m in masks], strict=True)
    ]
    save_pairs(images, [each.astype(np.uint8) for each in stored])

    remedies = re.findall(r"pass (--.+?)\.", ictool(*EVALUATE, "set").refusal)

    assert remedies == ["--classes 1,2,3 --ignore 0", "--ignore 3"]
    expected = mask_loss(
        network, images, [np.where(void, -100, m.astype(int)) for void, m in zip(is_void, masks, strict=True)]
    )
    assert ictool(*EVALUATE, "set", *remedies[not counts_from_one].split()).metrics["nll"] == expected


@pytest.mark.parametrize("kept", [[(0, 5)] * 4, [(0, 20), (0, 17), (17, 20), (0, 20)]])
def test_a_gif_whose_encoder_packed_the_palette_gives_its_grey_levels(ictool, kept):
    network, images, masks = pairs(21)
    masks = [np.uint8(classes)[mask % 2] for classes, mask in zip(kept, masks, strict=True)]
    save_pairs(images, masks, mask_name="masks/{}.gif")
    assert np.asarray(Image.open("set/masks/0.gif")).max() == 1
    assert ictool(*EVALUATE, "set").metrics["nll"] == mask_loss(network, images, masks)


def with_palette(classes, palette):
    mask = Image.fromarray(classes)
    mask.putpalette(palette)
    return mask


def test_a_grey_palette_for_show_leaves_the_places_as_the_classes(ictool):
    network, images, masks = pairs()
    save_pairs(images, [with_palette(each, [0] * 3 + [127] * 3 + [255] * 3) for each in masks])
    assert ictool(*EVALUATE, "set").metrics["nll"] == mask_loss(network, images, masks)


def test_colours_that_change_places_between_masks_are_a_doubt(ictool):
    _, images, masks = pairs()
    colours = [255, 0, 0, 0, 255, 0, 0, 0, 255]
    save_pairs(images, [with_palette(each, np.roll(colours, 3 * at).tolist()) for at, each in enumerate(masks)])
    assert "one place has different colours" in warned(ictool(*EVALUATE, "set"))


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i4", "f4"])
def test_a_tiff_mask_of_any_number_type(ictool, dtype):
    network, images, masks = pairs()
    save_pairs(images, [each.astype(dtype) for each in masks], mask_name="masks/{}.tif")
    assert ictool(*EVALUATE, "set").metrics["nll"] == mask_loss(network, images, masks)


def in_frames(mask, path):
    Image.fromarray(mask).save(path, save_all=True, append_images=[Image.fromarray(2 - mask)])


@pytest.mark.parametrize(
    ("suffix", "store", "cause"),
    [
        ("tif", in_frames, "several pages"),
        ("gif", in_frames, "several frames"),
        ("png", lambda mask, path: Image.fromarray(np.dstack([0 * mask, 127 * mask])).save(path), "by transparency"),
        ("png", lambda mask, path: save_deep_png(np.dstack([mask] * 3), path), "several bands of 16 bits"),
    ],
)
def test_a_mask_that_pil_would_read_in_part_is_refused(ictool, suffix, store, cause):
    network, images, masks = pairs()
    save_pairs(images, masks, mask_name=f"masks/{{}}.{suffix}")
    store(masks[1], f"set/masks/1.{suffix}")
    assert re.search(rf"1\.{suffix}: .*{cause}", ictool(*EVALUATE, "set").refusal)
    save_pairs(images, masks, mask_name=f"masks/{{}}.{suffix}")
    assert ictool(*EVALUATE, "set").metrics["nll"] == mask_loss(network, images, masks)
