"""Saying what a file is and what to do about it, when it is not what was expected."""

import re

_UNPACK, _CONVERT = "Unpack it.", "Give the PyTorch checkpoint that it was made from."
_STARTS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file that it points to. Fetch that: git lfs pull",
    rb"/annex/objects/": "a git-annex pointer, not the file that it points to. Fetch that: git annex get",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page. Download the raw file.",
    rb"(\xef\xbb\xbf)?\s*<\?xml": "an XML page, as a download that was denied leaves. Download it again.",
    rb"\x1f\x8b": f"a gzip archive. {_UNPACK}",
    rb"\xfd7zXZ|\x28\xb5\x2f\xfd": f"an xz or Zstandard archive. {_UNPACK}",
    rb"(?s).{257}ustar[\0 ]": f"a tar archive. {_UNPACK}",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV.",
    rb"PAR1\x15": "a Parquet file. As data, its name must end in .parquet.",
    rb"\x93NUMPY": "a NumPy array. Rows go after --data, as an .npz file.",
    rb"\x89HDF": f"an HDF5 file, as Keras writes. {_CONVERT}",
    rb"(?s).{4}ORTM": "in onnxruntime's own format, .ort. Give the .onnx file that it was converted from.",
    rb"GGUF": f"a GGUF file. {_CONVERT}",
    rb"(?s)\x08.\x12\x07pytorch": "an ONNX model. Give it as MODEL.",
    rb"\0+\Z": "filled with zeros, as an interrupted download leaves it. Copy or download it again.",
    rb"\Z": "empty. Copy or download it again.",
}


def identify(start: bytes) -> str | None:
    """From a file's first 512 bytes."""
    return next((what for pattern, what in _STARTS.items() if re.match(pattern, start)), None)
