"""Whatever an image file holds is read, or named."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.libraries.photos import PLAIN, figures_on, noise, save, save_classifier
from tests.reference import loss_and_accuracy, noted, warned

EVALUATE = "evaluate", "model.pt", *PLAIN, "--data", "photos"


def save_deep_png(values, path):
    """16-bit RGB, which PIL does not write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def save_tiff(values, path):
    """Of any number of bands, as scientific libraries write it."""
    (height, width, bands), data = values.shape, values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 2, 273: 8, 277: bands, 279: len(data)}
    tags |= ({338: 0} if bands == 4 else {}) | {339: 3 if values.dtype.kind == "f" else 1}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    Path(path).write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def translucent(image):
    image.putalpha(100)
    return image


def frames(*others):
    return {"save_all": True, "append_images": others}


@pytest.mark.parametrize(
    ("suffix", "store", "said"),
    [
        ("gif", lambda path: save(noise(), path, **frames(noise())), "frames after the first"),
        ("png", lambda path: save(noise(), path, **frames(noise())), "frames after the first"),
        ("png", lambda path: save(translucent(noise()), path), "transparent pixels"),
        ("png", lambda path: save(noise().convert("P"), path, transparency=bytes(256)), "transparent pixels"),
        ("jpg", lambda path: save(noise(), path, icc_profile=b"Display P3"), "a colour profile"),
        ("png", lambda path: save_deep_png(np.asarray(noise()).astype(int) * 257, path), "divided by 256"),
        ("jpg", lambda path: save(noise(), path, icc_profile=b"sRGB IEC61966-2.1"), None),
        ("jpg", lambda path: save(noise(), path, format="MPO", **frames(noise(4, 6))), None),
        ("jpg", lambda path: save(noise(), path, exif=b"Exif\0\0damaged"), None),
        ("png", lambda path: save(noise().convert("RGBA"), path), None),
        ("tif", lambda path: save(noise(), path, **frames(noise(4, 6))), None),
        ("tif", lambda path: save(noise().convert("CMYK"), path), None),
        ("tif", lambda path: save(noise().convert("1"), path), None),
    ],
)
@pytest.mark.filterwarnings("ignore:Palette images")
def test_an_image_is_what_pil_converts_it_to_and_a_note_names_the_rest(ictool, suffix, store, said):
    network, paths = save_classifier(), [save(noise(), "photos/0/0.png"), save(noise(), f"photos/1/1.{suffix}")]
    store(paths[1])
    outcome = ictool(*EVALUATE)
    assert (loss_and_accuracy(outcome), warned(outcome)) == (figures_on(network, [*map(Image.open, paths)]), "")
    assert said in noted(outcome) if said else paths[1] not in noted(outcome)


@pytest.mark.parametrize(
    ("suffix", "store", "said"),
    [
        ("tif", lambda path: save(noise(), path, **frames(noise())), "several pages"),
        ("tif", lambda path: save_tiff(np.ones((8, 12, 4), np.uint8), path), "4 bands, of which only the first 3"),
        ("png", lambda path: save_deep_png(np.asarray(noise()).astype(int) * 16, path), "nearly black"),
    ],
)
def test_data_that_pil_passes_over_is_a_doubt_on_every_run(ictool, suffix, store, said):
    save_classifier()
    store([save(noise(), f"photos/{at % 2}/{at}.{suffix}") for at in range(12)][-1])
    assert all(said in warned(ictool(*EVALUATE)) for _ in range(2))


@pytest.mark.parametrize(
    ("store", "cause"),
    [
        (lambda path: save_tiff(np.ones((8, 12, 3), np.float32), path), "a TIFF with 3 bands of 32-bit floats"),
        (lambda path: save_tiff(np.ones((8, 12, 13), np.uint16), path), "a TIFF with 13 bands of 16-bit integers"),
        (lambda path: save(noise().convert("F"), path), "floating-point numbers"),
        (lambda path: Path(path).write_bytes(b"\0\0\0\x18ftypheic" + bytes(40)), "in the format HEIC"),
    ],
)
def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(ictool, store, cause):
    save_classifier()
    store([save(noise(), f"photos/{at}/{at}.tif") for at in range(2)][-1])
    assert cause in ictool(*EVALUATE).refusal
