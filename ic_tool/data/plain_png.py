"""A short cut for small 8-bit PNG files, on which PIL spends longer reading the chunks than decoding the pixels."""

import struct
import zlib

from PIL import Image

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_HEADER = struct.Struct(">II5sI")  # width, height, (depth, colour, compression, filter, interlace), checksum
_CHUNK = struct.Struct(">I4s")
_MODES = {b"\x08\x00\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}
_MOST_PIXELS = 128 * 128


def decode_plain_png(content: bytes) -> Image.Image | None:
    """None for any other file, and for a damaged one: `Image.open` then reads it, or says what is wrong."""
    if not content.startswith(_START):
        return None
    try:
        width, height, kind, checksum = _HEADER.unpack_from(content, len(_START))
        if kind not in _MODES or not 0 < width * height <= _MOST_PIXELS or zlib.crc32(content[12:29]) != checksum:
            return None
        pixels, start = [], len(_START) + _HEADER.size
        while (chunk := _CHUNK.unpack_from(content, start))[1] != b"IEND":
            start += _CHUNK.size
            if chunk[1] == b"IDAT":
                pixels.append(content[start : start + chunk[0]])
            start += chunk[0] + 4
        return Image.frombytes(_MODES[kind], (width, height), b"".join(pixels), "zip", _MODES[kind])
    except (struct.error, ValueError):
        return None
