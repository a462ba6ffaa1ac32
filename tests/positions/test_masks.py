"""Images with masks, as people store them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import ic_tool
from tests.heads import draw_classes
from tests.reference import noted, warned

JOB = "model.pt", "--data", "set", "--normalize", "none", "--json"


def save_model(outputs=3, stride=1):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, stride, 1), nn.ReLU(), nn.Conv2d(4, outputs, 1)).requires_grad_(False)
    network[2].weight *= 30
    torch.jit.script(network).save("model.pt")
    return network


def as_input(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


def save_pairs(network, sizes=((12, 8),) * 6, to_mask=Image.fromarray):
    """The images, and their classes."""
    pairs = []
    for folder in ("set/images", "set/masks"):
        Path(folder).mkdir(parents=True)
    for number, size in enumerate(sizes):
        image = Image.fromarray(torch.randint(256, (*size, 3), dtype=torch.uint8).numpy())
        logits = F.interpolate(network(as_input(image)), size, mode="bilinear")
        classes = draw_classes((F.pad(logits, (0, 0, 0, 0, 1, 0)) if logits.shape[1] == 1 else logits) / 2)
        image.save(f"set/images/{number}.bmp")
        to_mask(classes[0].byte().numpy()).save(f"set/masks/{number}.PNG")
        pairs.append((image, classes))
    return pairs


def mean_loss(pairs):
    losses = [F.cross_entropy(logits, classes, reduction="none").flatten() for logits, classes in pairs]
    return pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)


def with_palette(classes):
    mask = Image.fromarray(classes)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return mask


@pytest.mark.parametrize(
    "to_mask",
    [
        Image.fromarray,
        with_palette,
        lambda a: Image.fromarray(a).convert("RGBA"),
        lambda a: Image.fromarray(a.astype("u2")),
    ],
)
def test_masks_of_any_kind_and_images_of_several_sizes(ictool, to_mask):
    network = save_model()
    pairs = save_pairs(network, [(12, 8), (12, 8), (5, 9), (12, 8), (7, 7)], to_mask)
    Path("spec.yaml").write_text("test: {images: set/images, masks: set/masks}\nignore: 255")

    expected = mean_loss((network(as_input(image)), classes) for image, classes in pairs)

    assert ictool("evaluate", *JOB).metrics["nll"] == expected
    assert ictool("evaluate", *["spec.yaml" if each == "set" else each for each in JOB]).metrics["nll"] == expected
    rows = [(image, to_mask(classes[0].byte().numpy())) for image, classes in pairs]
    assert ic_tool.evaluate(network, rows, ic_tool.Settings(normalize="none")).results[0].metrics["nll"] == expected
    rows = [{"image": as_input(image)[0], "mask": classes} for image, classes in pairs]
    assert ic_tool.evaluate(network, rows).results[0].metrics["nll"] == expected


@pytest.mark.parametrize("to_mask", [lambda a: Image.fromarray(255 * a), lambda a: Image.fromarray(a > 0)])
def test_white_is_the_positive_class(ictool, to_mask):
    network = save_model(1)
    pairs = save_pairs(network, to_mask=to_mask)

    outcome = ictool("evaluate", *JOB)

    assert outcome.metrics["nll"] == mean_loss((F.pad(network(as_input(x)), (0, 0, 0, 0, 1, 0)), y) for x, y in pairs)
    assert outcome.json["task"] == "binary"


def test_coarse_logits_are_enlarged_to_the_mask_and_a_crop_cuts_it(ictool):
    pairs = save_pairs(save_model(stride=2), [(16, 24)] * 40)
    flags = "--resize", 8, "--crop", 8, "--mode", "O", "--l2", 0, "--no-temperature", "--fit-split", "all"

    outcome = ictool("calibrate", *JOB, *flags, "--allow-mismatch", "--accept", "worse")

    network = torch.jit.load("model.calibrated.pt")
    seen = torch.cat([as_input(image.resize((12, 8), Image.Resampling.BILINEAR))[..., 2:10] for image, _ in pairs])
    logits, y = F.interpolate(network(seen), (16, 16), mode="bilinear"), torch.cat([y[..., 4:20] for _, y in pairs])
    assert outcome.metrics["nll"] == mean_loss([(logits, y)])
    head = getattr(network, "2").weight.requires_grad_()
    loss = F.cross_entropy(F.interpolate(network(seen), (16, 16), mode="bilinear"), y)
    assert torch.autograd.grad(loss, head)[0].abs().max() < 1e-5


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("set/images/2.bmp").unlink(), "2.PNG: is a mask with no image"),
        (lambda: Path("set/masks/2.PNG").unlink(), "2.bmp: has no mask"),
        (lambda: Image.new("L", (8, 11)).save("set/masks/2.PNG"), "2.PNG: is 8 × 11, but its image is 8 × 12"),
        (lambda: Image.new("RGB", (8, 12), "red").save("set/masks/2.PNG"), "2.PNG: has colours for classes"),
        (lambda: Image.new("L", (8, 12), 255).save("set/masks/2.PNG"), "2.PNG: has the label 255"),
        (lambda: Path("set/masks/2.PNG").write_text("x"), "2.PNG: cannot be read"),
    ],
)
def test_a_bad_mask_is_refused_by_name(ictool, spoil, words):
    save_pairs(save_model())
    spoil()
    assert words in ictool("calibrate", *JOB).refusal
    assert not Path("model.calibrated.pt").exists()


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
def test_nothing_but_ignored_labels_is_refused(ictool, command):
    save_pairs(save_model(), to_mask=lambda a: Image.fromarray(0 * a + 255))
    assert "is ignored" in ictool(command, *JOB, "--ignore", 255).refusal


def test_outputs_that_may_cover_only_a_part_of_the_image_are_not_stretched(ictool):
    torch.jit.script(nn.Conv2d(2, 3, 5)).save("model.pt")
    np.savez("rows.npz", x=torch.randn(4, 2, 16, 16), y=torch.randint(3, (4, 16, 16)))
    assert "the model gives (12, 12) positions" in ictool("evaluate", "model.pt", "--data", "rows.npz").refusal


def test_a_model_and_labels_of_different_kinds_are_refused(ictool):
    save_pairs(save_model())
    np.savez("rows.npz", x=torch.randn(4, 3, 8, 8), y=torch.randint(3, (4,)))
    assert "has one label a row" in ictool("evaluate", "model.pt", "--data", "rows.npz").refusal

    torch.jit.script(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))).save("model.pt")
    assert "one for each pixel" in ictool("evaluate", *JOB).refusal


@pytest.mark.parametrize(
    ("name", "more"), [("lraspp_mobilenet_v3_large", {}), ("deeplabv3_mobilenet_v3_large", {"aux_loss": True})]
)
def test_torchvisions_segmentation_models_are_known_by_their_weights(ictool, name, more):
    from torchvision.models import get_model

    network = get_model(name, weights_backbone=None, num_classes=3, **more).requires_grad_(False)
    x = F.interpolate(torch.randn(8, 3, 4, 4), (33, 40))
    for _ in range(30):
        network(x)
    y = draw_classes(network.eval()(x)["out"] * 3)
    torch.save(network.state_dict(), "model.pt")
    np.savez("rows.npz", x=x, y=y)
    flags = "model.pt", "--data", "rows.npz", "--json"

    outcome = ictool(
        "calibrate",
        *flags,
        "--mode",
        "O",
        "--l2",
        1,
        "--fit-split",
        "all",
        "--allow-mismatch",
        "--accept",
        "unseen,worse",
    )

    if more:
        assert ictool("evaluate", *flags, "--head", "aux").metrics["nll"] == mean_loss([(network(x)["aux"], y)])
    network.load_state_dict(torch.load("model.calibrated.pt"))
    assert outcome.metrics["nll"] == mean_loss([(network(x)["out"], y)])
    assert outcome.json["mode"] == "O"


def test_a_segformer_folder_brings_its_preprocessing_and_its_numbering(ictool):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "depths": [1] * 4, "decoder_hidden_size": 8}
    settings = transformers.SegformerConfig(num_labels=3, initializer_range=0.5, **sizes)
    transformers.SegformerForSemanticSegmentation(settings).save_pretrained("model")
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64}, do_reduce_labels=True)
    processor.save_pretrained("model")
    pairs = save_pairs(save_model(4), [(64, 64)] * 4)

    outcome = ictool(
        "calibrate",
        "model",
        "--data",
        "set",
        "--mode",
        "O",
        "--l2",
        1,
        "--fit-split",
        "all",
        "--accept",
        "inputs,labels,retraining,worse",
        "--json",
    )

    written = transformers.SegformerForSemanticSegmentation.from_pretrained("model.calibrated")
    masks = [Image.fromarray(classes[0].byte().numpy()) for _, classes in pairs]
    loss = written(**processor([image for image, _ in pairs], masks, return_tensors="pt")).loss
    assert outcome.metrics["nll"] == pytest.approx(loss.item(), rel=1e-4)
    assert "0 in a mask is no label" in noted(outcome)


def test_two_rare_classes_that_are_swapped_are_refused(ictool):
    network = nn.Conv2d(3, 3, 1).requires_grad_(False)
    network.load_state_dict({"weight": 3 * torch.eye(3)[..., None, None], "bias": torch.tensor([5.0, 0, 0])})
    torch.jit.script(network).save("model.pt")
    x = torch.randn(20, 3, 16, 16)
    np.savez("rows.npz", x=x, y=torch.tensor([0, 2, 1])[draw_classes(network(x) - torch.eye(3)[0, :, None, None] * 2)])
    assert '"1" and "2" look swapped' in ictool("calibrate", "model.pt", "--data", "rows.npz").refusal


def test_a_normalisation_that_leaves_the_model_worse_than_guessing_draws_a_warning(ictool):
    save_pairs(save_model(), [(12, 8)] * 40)
    assert "Check the preprocessing" in warned(
        ictool("calibrate", *["0.5:0.05" if each == "none" else each for each in JOB], "--mode", "T")
    )
