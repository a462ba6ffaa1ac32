import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from ic_tool.data.plain_png import decode_plain_png


def png(mode, size=(7, 5), **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "PNG", **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_plain_files_decode_as_pil_decodes_them(mode):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("IDAT", "IEND")
    for content in (png(mode), png(mode, (128, 128), optimize=True), png(mode, (1, 1), pnginfo=notes, dpi=(72, 72))):
        assert np.array_equal(decode_plain_png(content), Image.open(io.BytesIO(content)))


def test_other_files_are_left_to_pil():
    for content in (png("P"), png("RGBA"), png("1"), png("RGB", (129, 128)), png("RGB")[:-20], b"GIF89a"):
        assert decode_plain_png(content) is None


def test_no_damage_gets_through_that_pil_would_refuse_or_read_otherwise():
    whole = png("RGB")
    for place in range(len(whole)):
        content = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        if (image := decode_plain_png(content)) is not None:
            assert np.array_equal(image, Image.open(io.BytesIO(content)))
