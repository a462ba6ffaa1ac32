"""What an image file says beside its pixels."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

UPRIGHT = 1
_ORIENTATION, _SUBFILE, _BITS, _BANDS, _NUMBER_FORMAT = 274, 254, 258, 277, 339
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_TAGS = (b"eXIf", b"type exif", b"adobe.xmp")
_OTHER_FORMATS = {
    "HEIC": (b"ftyphei", b"ftypmif1"),
    "AVIF, which needs Pillow 11.3": (b"ftypavi",),
    "JPEG XL": (b"\x0cJXL ",),
    "JPEG 2000": (b"\x0cjP  ",),
    "DICOM": (b"DICM",),
}


def orientation(image: Image.Image) -> int:
    """The EXIF turn that is yet to be made. PIL makes a TIFF's as it decodes it."""
    with suppress(Exception):  # a damaged tag turns nothing in any viewer
        if image.format != "TIFF" and (tag := image.getexif().get(_ORIENTATION)) in _TURNS:
            return int(tag)
    return UPRIGHT


def decode_if_turned(image: Image.Image) -> None:
    """Until it is decoded, older versions of PIL give a turned TIFF's size the wrong way round."""
    if _tiff_tags(image).get(_ORIENTATION) in _TURNS:
        image.load()


def turned(image: Image.Image, tag: int) -> Image.Image:
    return image if tag == UPRIGHT else image.transpose(_TURNS[tag])


def undoing(tag: int) -> int:
    return {6: 8, 8: 6}.get(tag, tag)


def swaps_sides(tag: int) -> bool:
    return tag > 4


def is_plain_png(content: bytes) -> bool:
    """PIL decodes a whole PNG to look for its tags, which this rules out at far less cost."""
    return content.startswith(b"\x89PNG") and not any(tag in content for tag in _PNG_TAGS)


def unread_part(image: Image.Image) -> str | None:
    """Data of a TIFF that PIL passes over. Thumbnails and the smaller copies of a pyramid are none."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    if (bands := image.tag_v2.get(_BANDS, 1)) > (read := len(image.mode.removesuffix("X"))) and image.mode != "P":
        return f"{bands} bands, of which only the first {read} are read"
    if not image.is_animated:
        return None
    width = image.width
    image.seek(1)
    is_copy = image.tag_v2.get(_SUBFILE, 0) & 1 or 2 * image.width <= width + 1
    image.seek(0)
    return None if is_copy else "several pages, of which only the first is read"


def is_animation(image: Image.Image) -> bool:
    """A camera's JPEG may hold a preview or a depth map after the photo."""
    return image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)


def has_colour_profile(image: Image.Image) -> bool:
    """One under which the stored numbers are not the usual colours."""
    profile = image.info.get("icc_profile")
    return isinstance(profile, bytes) and b"sRGB" not in profile.replace(b"\0", b"")


def opacity(image: Image.Image) -> NDArray[np.uint8] | None:
    """None if every pixel is opaque."""
    if not image.has_transparency_data or image.mode.startswith("I"):
        return None
    alpha = np.asarray(image.convert("RGBA"))[..., 3]
    return alpha if alpha.min() < 255 else None


def loses_low_bits(image: Image.Image) -> bool:
    """PIL has no mode for several 16-bit bands, and keeps each one's upper byte. Ask before it is decoded."""
    tiles = getattr(image, "tile", None) or ()
    is_deep = any(";16" in str(each[3]) for each in tiles) if image.format == "PNG" else 16 in _bits(_tiff_tags(image))
    return is_deep and len(image.getbands()) > 1


def unreadable_kind(content: bytes) -> str | None:
    """Of a sound file that PIL does not open: what it is, and what to do."""
    for name, marks in _OTHER_FORMATS.items():
        if any(mark in content[:132] for mark in marks):
            return f"in the format {name}. Save it as PNG or JPEG."
    with suppress(Exception):
        header = content[: 16 if content[2] == 43 else 8]  # BigTIFF's is longer
        tags, file = TiffImagePlugin.ImageFileDirectory_v2(header), io.BytesIO(content)
        file.seek(tags.next)
        tags.load(file)
        numbers = "floats" if 3 in tags.get(_NUMBER_FORMAT, ()) else "integers"
        return (
            f"a TIFF with {tags.get(_BANDS, 1)} bands of {tags[_BITS][0]}-bit {numbers}, which PIL does not read. "
            "Give the model's input as floats: an .npz file, or file.py:callable."
        )
    return None


def _tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _bits(tags: Any) -> tuple[int, ...]:
    return tuple(tags.get(_BITS, ()))
