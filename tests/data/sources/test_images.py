import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

from ic_tool.core.choices import Split
from ic_tool.core.errors import InputError
from ic_tool.core.preprocessing import ImagePreprocessing, Preprocessing
from ic_tool.data.open_dataset import open_dataset

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PLAIN = Preprocessing(ImagePreprocessing((0, 0, 0), (1, 1, 1)))


def save(path, size=(6, 6), mode="RGB", seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 4), dtype=np.uint8)
    Image.fromarray(pixels).convert("RGB" if mode in ("P", "CMYK") else mode).convert(mode).save(path)


def rows(reference="images"):
    return open_dataset(reference).split(Split.TEST)


def read(preprocessing=PLAIN, reference="images", workers=0):
    return torch.cat(list(rows(reference).batches(4, preprocessing, workers)))


@pytest.mark.parametrize(
    ("resize", "crop", "interpolation", "workers"),
    [(12, 9, "bilinear", 0), ((7, 11), None, "bicubic", 2), (None, (13, 16), "bilinear", 0), (9, 14, "nearest", 1)],
)
def test_images_of_every_kind_and_size_come_out_as_torchvisions_do(resize, crop, interpolation, workers):
    random = np.random.default_rng(0)
    kinds = ["RGB.png", "L.png", "RGBA.png", "P.png", "LA.png", "1.png", "RGB.JPG", "CMYK.jpg", "RGB.webp", "L.tiff"]
    for seed, kind in enumerate(3 * kinds):
        folder = ("cat", "dog", "dog/more", "dog-2")[seed % 4]
        save(f"images/{folder}/{seed}{kind}", random.integers(5, 30, 2), kind.split(".")[0], seed)
    steps = [transforms.Resize(resize, transforms.InterpolationMode(interpolation))] if resize else []
    steps += [transforms.CenterCrop(crop)] if crop else []
    theirs = datasets.ImageFolder(
        "images", transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    )
    ours = read(Preprocessing(ImagePreprocessing(MEAN, STD, resize, crop, interpolation)), workers=workers)
    assert torch.equal(ours, torch.stack([image for image, _ in theirs]))
    assert rows().targets(open_dataset("images").labelling(outputs=3)).tolist() == theirs.targets


def test_a_grey_model_gets_one_channel():
    save("images/a/1.png")
    expected = transforms.ToTensor()(Image.open("images/a/1.png").convert("L"))
    assert torch.equal(read(Preprocessing(ImagePreprocessing((0,), (1,))))[0], expected)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bit_images_are_scaled_not_clipped(suffix):
    Path("images/a").mkdir(parents=True)
    Image.fromarray(np.uint16([[0, 100 * 257, 65535]])).save(f"images/a/1.{suffix}")
    assert (255 * read()[0, 0, 0]).round().tolist() == [0, 100, 255]
    assert rows().image_shape() == (1, 1, 3)


def test_stray_files_are_ignored_and_other_files_are_named():
    save("images/a/1.png")
    for name in (".DS_Store", "a/Thumbs.db", "a/._1.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "a/2.heic"):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Path("images", name).write_bytes(b"junk")
    dataset = open_dataset("images")
    assert (len(dataset.split(Split.TEST)), dataset.labelling(outputs=None).names) == (1, ("a",))
    assert [f"folder: {Path('images/a/2.heic')}. If" in warning for warning in dataset.messages.warnings] == [True]


def claiming(png, side):
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda png: b"", "empty"),
        (lambda png: png[:60], "truncated"),
        (lambda png: b"<html>", "HTML page"),
        (lambda png: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda png: claiming(png, 10_000), "limit"),
        (lambda png: claiming(png, 1_000_000), "limit"),
    ],
)
def test_an_unreadable_image_is_named_and_never_skipped(damage, cause):
    for number in range(9):
        save(f"images/a/{number}.png")
    Path("images/a/7.png").write_bytes(damage(Path("images/a/7.png").read_bytes()))
    with pytest.raises(InputError, match=rf"7\.png: cannot be read as an image.*{cause}"):
        read(workers=1)


@pytest.mark.parametrize("odd", [1, 4])
def test_mixed_sizes_ask_for_a_resize_wherever_the_batches_part(odd):
    for number in range(5):
        save(f"images/a/{number}.png", (6, 8) if number == odd else (6, 6))
    assert rows().image_shape() is None
    with pytest.raises(InputError, match=rf"{odd}\.png: comes out 8 × 6.*--resize"):
        read()


def test_a_folder_of_splits_is_told_from_a_class_named_train():
    for name in ("Train/a", "val/a", "test/a"):
        save(f"splits/{name}/1.png")
    for name in ("train", "bus"):
        save(f"vehicles/{name}/1.png")
    assert open_dataset("splits").given == set(Split)
    assert open_dataset("vehicles").labelling(outputs=2).names == ("bus", "train")


def test_a_folder_with_no_classes_or_a_link_loop_is_refused():
    save("images/1.png")
    with pytest.raises(InputError, match="no images in class folders"):
        rows()
    Path("images/a").mkdir()
    Path("images/a/loop").symlink_to(Path("images/a").resolve())
    with pytest.raises(InputError, match="links back"):
        rows()


def test_ids_follow_an_images_content_wherever_it_goes():
    for seed in range(3):
        save(f"images/a/{seed}.png", seed=seed)
    before = rows().ids()
    shutil.move("images", "moved")
    save("moved/a/1.png", seed=9)
    assert (rows("moved").ids() == before).tolist() == [True, False, True]


def test_a_table_of_paths_gives_what_the_folders_give():
    save("images/cat/1.png", seed=1)
    save("images/dog/2.png", seed=2)
    Path("images/list.csv").write_text("id,file,label\n7,cat/1.png,cat\n8,dog\\2.png,dog\n")
    assert torch.equal(read(reference="images/list.csv"), read())
    assert torch.equal(rows("images/list.csv").ids(), rows().ids())
    Path("images/dog/2.png").unlink()
    with pytest.raises(InputError, match=r"list\.csv, line 3: .*2\.png: cannot be read"):
        read(reference="images/list.csv")


@pytest.mark.parametrize("resize", [None, 4])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_byte_arrays_in_either_layout_give_what_the_files_give(axes, resize):
    save("images/a/1.png", (6, 8))
    np.savez("rows.npz", x=np.asarray(Image.open("images/a/1.png"))[None].transpose(axes), y=[0])
    preprocessing = Preprocessing(ImagePreprocessing(MEAN, STD, resize))
    assert torch.equal(read(preprocessing, "rows.npz"), read(preprocessing))
    assert rows("rows.npz").image_shape() == (3, 6, 8)


def test_reading_images_imports_no_heavy_library():
    save("images/a/1.png")
    code = (
        "import sys; from ic_tool.data.open_dataset import open_dataset; open_dataset('images').split('test').ids();"
        "print(sorted({'torchvision', 'pyarrow', 'pydantic'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
