"""Images are read and resized as the training code would."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from ic_tool.tasks.class_names import imagenet_names
from tests.contract import enliven, pictures
from tests.reference import ARCH, define_net, figures, loss_and_accuracy, noted

EVALUATE = ("evaluate", "model.pt", "--json", "--data")


def small_net(channels=3, outputs=2):
    return define_net(f"""
        def __init__(self):
            super().__init__()
            self.pool, self.head = nn.AdaptiveMaxPool2d(4), nn.Linear({16 * channels}, {outputs})
            self.head.weight.data *= 4

        def forward(self, x):
            return self.head(self.pool(x).flatten(1))
    """)


def save_folders(shape, names=("a", "b"), dtype=np.uint8, count=12):
    generator, images = np.random.default_rng(0), []
    for index in range(count):
        (folder := Path("images", names[index % len(names)])).mkdir(parents=True, exist_ok=True)
        images.append(Image.fromarray(generator.integers(0, 256, shape).astype(dtype)))
        images[-1].save(folder / f"{index}.png")
    return images, torch.arange(count) % len(names)


def stacked(images, *steps):
    return torch.stack([transforms.Compose([*steps, transforms.ToTensor()])(image) for image in images])


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "nearest", "lanczos"])
def test_each_interpolation_is_torchvisions(ictool, name):
    net, (images, y) = small_net(), save_folders((21, 21, 3))
    expected = figures(net(stacked(images, transforms.Resize(8, transforms.InterpolationMode(name)))), y)
    flags = ("--normalize", "none", "--resize", 8, "--interpolation", name)
    assert loss_and_accuracy(ictool(*EVALUATE, "images", *ARCH, *flags)) == expected


@pytest.mark.parametrize("resize", [None, 200])
def test_a_timm_architecture_keeps_each_setting_that_is_not_overridden(ictool, resize):
    timm = pytest.importorskip("timm")
    network = enliven(timm.create_model("test_resnet", num_classes=2), pictures(8, 160), ["fc"])
    torch.save(network.state_dict(), "model.pt")
    images, y = save_folders((90, 120, 3))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    transform.transforms[0].size = resize or transform.transforms[0].size
    flags = ("--arch", "timm:test_resnet", "--arch-arg", "num_classes=2", *(("--resize", resize) if resize else ()))
    expected = figures(network(torch.stack([transform(image) for image in images])), y)
    assert loss_and_accuracy(ictool(*EVALUATE, "images", *flags)) == expected


def test_a_dark_16_bit_image_is_read_as_pil_converts_it(ictool):
    net, (images, y) = small_net(channels=1), save_folders((8, 8), dtype=np.uint16)
    expected = figures(net(stacked(image.convert("L") for image in images)), y)
    assert loss_and_accuracy(ictool(*EVALUATE, "images", *ARCH, "--normalize", "0:1")) == expected


def test_four_channels_take_four_means(ictool):
    net, (images, y) = small_net(channels=4), save_folders((8, 8, 4))
    expected = figures(net(transforms.Normalize([0.1, 0.2, 0.3, 0.4], [0.5] * 4)(stacked(images))), y)
    assert loss_and_accuracy(ictool(*EVALUATE, "images", *ARCH, "--normalize", "0.1,0.2,0.3,0.4:0.5")) == expected


def test_a_users_dataset_is_called_from_one_thread(ictool):
    net, (images, y) = small_net(), save_folders((8, 8, 3), count=200)
    Path("pixels.bin").write_bytes(b"".join(image.tobytes() for image in images))
    Path("own.py").write_text("""
import threading, time
from PIL import Image

class Rows:
    def __init__(self): self.file, self.thread = open("pixels.bin", "rb"), threading.get_ident()
    def __len__(self): return 200
    def __getitem__(self, row):
        assert threading.get_ident() == self.thread
        self.file.seek(192 * row)
        return Image.frombytes("RGB", (8, 8), self.file.read(192)), row % 2
""")
    outcome = ictool(*EVALUATE, "own.py:Rows", *ARCH, "--normalize", "none", "--workers", 4, "--batch-size", 8)
    assert loss_and_accuracy(outcome) == figures(net(stacked(images)), y)


@pytest.mark.parametrize(
    "names",
    [
        ("n01440764", "n02102040", "n02979186", "n03000684", "n03028079"),
        ("tench", "English springer", "cassette_player", "chain saw", "church"),
        ("0", "217", "482", "491", "497"),
    ],
)
def test_some_of_imagenets_classes_are_matched_to_their_outputs(ictool, names):
    net, (images, y) = small_net(outputs=len(imagenet_names())), save_folders((8, 8, 3), names)
    expected = figures(net(stacked(images)), torch.tensor([0, 217, 482, 491, 497])[y])
    assert loss_and_accuracy(ictool(*EVALUATE, "images", *ARCH, "--normalize", "none")) == expected


def test_a_guessed_preprocessing_stays_a_guess_in_later_runs(ictool):
    net, x = small_net(), torch.randint(256, (600, 3, 5, 5), dtype=torch.uint8)
    np.savez("rows.npz", x=x, y=torch.multinomial((net(x / 127.5 - 1) * 2).softmax(1), 1)[:, 0])
    later = ("evaluate", "new.pt", *ARCH, "--data", "rows.npz", "--json")
    accepted = ("--accept", "preprocessing,unseen")
    assert "was not given" in noted(ictool("calibrate", "model.pt", *later[2:], *accepted, "-o", "new.pt"))
    note, flags, _ = noted(ictool(*later)).split("`")
    assert "was a guess" in note
    assert "guess" not in noted(ictool(*later, *flags.split()))


def test_a_map_that_is_folded_in_keeps_the_recorded_preprocessing(ictool):
    small_net()
    save_folders((8, 8, 3))
    ictool("calibrate", "model.pt", *ARCH, "--data", "images", "--normalize", "half", "-o", "first.pt")
    np.savez("scores.npz", x=[[2.0, 0]] * 4, y=[0, 0, 0, 1])
    ictool("calibrate", "--scores", "logits", "--data", "scores.npz", "--mode", "T", "--fit-split", "all")
    ictool("fold", "first.pt", "scores.ictool", *ARCH, "--head", "head", "-o", "second.pt")
    assert ictool("inspect", "second.pt", *ARCH, "--json").json["preprocessing"] == "--normalize half"
