import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.command import save_rows
from tests.saved_forms import ARCH, FORMS, small_network

CONTAINERS = ["state dict", "state dict, legacy layout", "safetensors", "scripted", "exported, fixed batch"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 46827520\n"


@pytest.fixture
def refusal(ictool):
    rows = save_rows("rows.npz", torch.randn(6, 5), [0, 1, 2] * 2)
    return lambda path, *flags: ictool("evaluate", path, "--data", rows, *ARCH, *flags).refusal


def _tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><title>Sign in</title></html>", "HTML page"),
        (b"\xef\xbb\xbf<html lang='en'>", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML page"),
        (b"", "is empty"),
        (bytes(4096), "filled with zeros"),
        (gzip.compress(b"weights", mtime=0), "gzip archive"),
        (_tar(), "tar archive"),
        (b"\x08\x07\x12\x07pytorch\x1a\x052.1.0", "is cut off"),
        (pickle.dumps({"weights": [1.0]}), "plain pickle"),
        (b"age,price\n1,2\n", "not a checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_checkpoint_is_called_what_it_is(refusal, content, what):
    Path("model.pt").write_bytes(content)
    message = refusal("model.pt")
    assert "model.pt" in message
    assert what in message


@pytest.mark.parametrize("form", CONTAINERS)
def test_a_file_cut_off_anywhere_is_called_cut_off(refusal, form):
    path = FORMS[form](small_network(), Path("model.pt")).path
    whole = path.read_bytes()
    for length in (3, 20, 300, len(whole) // 2, len(whole) - 30, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "cut off" in refusal(path), length


def test_a_missing_file_and_a_broken_link_are_told_apart(refusal):
    Path("link.pt").symlink_to("gone.pt")
    assert "no such file" in refusal("gone.pt").lower()
    assert "broken link" in refusal("link.pt")


def test_rows_given_as_the_model_are_refused(refusal):
    np.savez("other.npz", x=np.zeros(3))
    assert "--data" in refusal("other.npz")


def test_a_file_with_no_weights_says_so(refusal):
    torch.save({"epoch": 3, "loss": torch.tensor(0.1)}, "model.pt")
    assert "no model weights" in refusal("model.pt")


@pytest.mark.parametrize("form", ["state dict", "scripted", "exported, fixed batch"])
def test_a_flipped_bit_in_a_weight_is_noticed(refusal, form):
    network = small_network()
    path = FORMS[form](network, Path("model.pt")).path
    content = bytearray(path.read_bytes())
    content[content.index(network.body[0].weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    assert "does not match its checksum" in refusal(path)


def test_an_archive_zipped_again_with_compression_says_so(refusal):
    torch.save(small_network().state_dict(), "plain.pt")
    with zipfile.ZipFile("plain.pt") as plain, zipfile.ZipFile("model.pt", "w", zipfile.ZIP_DEFLATED) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    assert "compressed" in refusal("model.pt")


def test_a_safetensors_header_that_claims_terabytes_is_refused(refusal):
    Path("length.safetensors").write_bytes(struct.pack("<Q", 2**40) + b"{}")
    assert "claims 1,099,511,627,776 bytes" in refusal("length.safetensors")
    header = json.dumps({"fc.weight": {"dtype": "F32", "shape": [2**20, 2**20], "data_offsets": [0, 4]}}).encode()
    Path("shape.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    assert "claims the shape (1048576, 1048576)" in refusal("shape.safetensors")


def test_a_tensor_that_expands_to_terabytes_is_refused(refusal):
    torch.save({"fc.weight": torch.zeros(1).expand(2**20, 2**20)}, "model.pt")
    assert "claims the shape" in refusal("model.pt")


def test_a_pickle_that_claims_a_vast_memo_or_string_is_refused(refusal):
    Path("memo.pt").write_bytes(b"\x80\x02Nr\xff\xff\xff\x7f.")
    assert "damaged" in refusal("memo.pt")
    Path("string.pt").write_bytes(b"\x80\x04\x8e" + struct.pack("<Q", 2**45) + b"x.")
    assert "cut off" in refusal("string.pt")


def test_the_content_decides_the_format_whatever_the_suffix(ictool):
    save_file(small_network().state_dict(), "model.pt")
    rows = save_rows("rows.npz", torch.randn(6, 5), [0, 1, 2] * 2)
    assert ictool("evaluate", "model.pt", "--data", rows, *ARCH, "--json").json["rows"] == 6
