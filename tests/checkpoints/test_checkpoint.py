import random
import struct
import zipfile
from pathlib import Path

import pytest
import torch

from ic_tool.checkpoints.formats import open_checkpoint
from ic_tool.core.errors import InputError
from tests.saved_forms import FORMS, LEGACY, mutated, small_network

FUZZED = ["state dict", "strided views, legacy layout", "Lightning", "pickled module", "safetensors"]
FUZZED += ["traced", "frozen", "exported, fixed batch"]


def _random_view(buffer, rng):
    shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))]
    strides, step = [], rng.randint(1, 2)
    for length in shape:
        strides.append(step)
        step *= length + rng.randint(0, 1)
    order = rng.sample(range(len(shape)), len(shape))
    return buffer.as_strided(shape, strides, rng.randint(0, 20)).permute(order)


@pytest.mark.parametrize("layout", [{}, LEGACY], ids=["zip", "legacy"])
def test_writing_any_view_equals_assigning_to_it_in_torch(layout):
    rng = random.Random(0)
    for _ in range(100):
        buffer = torch.randn(300).to(rng.choice([torch.float16, torch.bfloat16, torch.float32, torch.float64]))
        state = {"fc.weight": _random_view(buffer, rng), "fc.bias": _random_view(buffer, rng), "all.values": buffer}
        torch.save(state, "model.pt", **layout)
        checkpoint = open_checkpoint(Path("model.pt"))
        assert all(torch.equal(checkpoint.tensors[name], state[name]) for name in state)

        values = torch.full_like(state["fc.weight"], 100) + torch.randn_like(state["fc.weight"])
        checkpoint.write({"fc.weight": values}, Path("out.pt"))
        state["fc.weight"].copy_(values)
        assert torch.equal(torch.load("out.pt")["all.values"], buffer)
        assert ("fc.bias" in checkpoint.sharers("fc.weight")) == bool((state["fc.bias"] > 50).any())


def _stored_checksums(path):
    """Each member's CRC as a streaming reader finds it: in the descriptor after its bytes."""
    content = Path(path).read_bytes()
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            lengths = struct.unpack_from("<HH", content, entry.header_offset + 26)
            end = entry.header_offset + 30 + sum(lengths) + entry.compress_size
            place = end + 4 if entry.flag_bits & 8 else entry.header_offset + 14
            yield entry.CRC, struct.unpack_from("<I", content, place)[0]


@pytest.mark.parametrize("writer", ["torch", "zipfile"])
def test_both_copies_of_a_changed_members_checksum_are_updated(writer):
    torch.save(small_network().state_dict(), "model.pt")
    if writer == "zipfile":
        with zipfile.ZipFile(Path("model.pt").rename("first.pt")) as first, zipfile.ZipFile("model.pt", "w") as second:
            for name in first.namelist():
                second.writestr(name, first.read(name))
    open_checkpoint(Path("model.pt")).write({"fc.weight": torch.ones(3, 7)}, Path("out.pt"))
    assert all(central == local for central, local in _stored_checksums("out.pt"))
    with zipfile.ZipFile("out.pt") as archive:
        assert archive.testzip() is None
    assert torch.equal(torch.load("out.pt")["fc.weight"], torch.ones(3, 7))


def test_a_file_saved_without_checksums_is_read_and_written():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(small_network().state_dict(), "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    open_checkpoint(Path("model.pt")).write({"fc.bias": torch.ones(3)}, Path("out.pt"))
    assert torch.equal(open_checkpoint(Path("out.pt")).tensors["fc.bias"], torch.ones(3))


def test_an_optimisers_mention_of_the_head_is_no_tie():
    network = small_network()
    torch.save({"model": network.state_dict(), "optimizer": torch.optim.SGD(network.parameters())}, "model.pt")
    assert open_checkpoint(Path("model.pt")).sharers("fc.weight") == []


def test_a_head_that_repeats_its_stored_values_is_not_written():
    torch.save({"fc.weight": torch.ones(1, 4).expand(3, 4)}, "model.pt")
    with pytest.raises(InputError, match="repeats its stored values"):
        open_checkpoint(Path("model.pt")).write({"fc.weight": torch.randn(3, 4)}, Path("out.pt"))


def test_changing_a_mapped_tensor_does_not_reach_the_file():
    torch.save({"fc.weight": torch.ones(3, 4)}, "model.pt")
    open_checkpoint(Path("model.pt")).tensors["fc.weight"].zero_()
    assert torch.load("model.pt")["fc.weight"].all()


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_link_to_the_input_is_never_written_through(link):
    torch.save({"fc.weight": torch.ones(3, 4)}, "model.pt")
    getattr(Path("out.pt"), link)("model.pt")
    checkpoint = open_checkpoint(Path("model.pt"))
    if link == "symlink_to":
        with pytest.raises(InputError, match="into the input"):
            checkpoint.write({"fc.weight": torch.zeros(3, 4)}, Path("out.pt"))
    else:
        checkpoint.write({"fc.weight": torch.zeros(3, 4)}, Path("out.pt"))
    assert torch.load("model.pt")["fc.weight"].all()


def test_the_digest_follows_every_tensor_but_those_left_out():
    torch.save(small_network().state_dict(), "model.pt")
    original = open_checkpoint(Path("model.pt"))
    original.write({"fc.bias": torch.ones(3)}, Path("out.pt"))
    changed = open_checkpoint(Path("out.pt"))
    assert changed.digest(leaving_out=["fc.bias"]) == original.digest(leaving_out=["fc.bias"])
    assert changed.digest(leaving_out=["fc.weight"]) != original.digest(leaving_out=["fc.weight"])


def _with_a_mutated_description(path, rng):
    """Zipped again with right checksums, so that the damage reaches the parsers behind them."""
    with zipfile.ZipFile(path) as sound, zipfile.ZipFile("fuzzed.pt", "w") as fuzzed:
        target = rng.choice([name for name in sound.namelist() if name.endswith((".pkl", "config.json"))])
        for name in sound.namelist():
            fuzzed.writestr(name, mutated(sound.read(name) + bytes(40), rng) if name == target else sound.read(name))


@pytest.mark.parametrize("form", FUZZED)
def test_a_damaged_file_is_refused_cleanly_or_else_patched_rightly(form):
    path = FORMS[form](small_network(), Path("model.pt")).path
    rng, patched, refused = random.Random(form), 0, 0
    for trial in range(200):
        Path("fuzzed.pt").unlink(missing_ok=True)
        if trial % 2 and zipfile.is_zipfile(path):
            _with_a_mutated_description(path, rng)
        else:
            Path("fuzzed.pt").write_bytes(mutated(path.read_bytes(), rng))
        try:
            checkpoint = open_checkpoint(Path("fuzzed.pt"))
            before = {name: tensor.clone() for name, tensor in checkpoint.tensors.items()}
            if not before:
                continue
            name = rng.choice(list(before))
            checkpoint.write({name: torch.ones_like(before[name])}, Path("out.pt"))
        except InputError:
            refused += 1
            continue
        after = open_checkpoint(Path("out.pt")).tensors
        assert after[name].eq(1).all()
        for other in before.keys() - {name, *checkpoint.sharers(name)}:
            torch.testing.assert_close(after[other], before[other], rtol=0, atol=0, equal_nan=True)
        patched += 1
    assert patched > 0
    assert refused > 0
