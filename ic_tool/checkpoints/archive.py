"""The zip archives that torch writes: where each member's bytes and checksums are."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ic_tool.core.errors import InputError

LARGEST_DESCRIPTION = 2**30  # bytes of a pickle, graph or source file; tensors have no limit
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, lengths of the name and the extra field
_DIRECTORY_ENTRY = struct.Struct("<28xHHH12x")  # lengths of the name, the extra field and the comment
_HAS_DESCRIPTOR = 0x8


@dataclass(frozen=True)
class Member:
    """A member that is stored as it is, so that its bytes can be mapped and replaced."""

    name: str
    start: int
    size: int
    checksum: int
    checksum_places: tuple[int, ...]  # a zip file holds each CRC twice

    def verify(self, path: Path) -> None:
        with path.open("rb") as file:
            # torch can be told to skip checksums, and then writes zero.
            if self.checksum and self._checksum_in(file) != self.checksum:
                raise InputError(
                    f"{path}: is damaged: {self.name} does not match its checksum. Copy or download the file again."
                )

    def update_checksum(self, file: BinaryIO) -> None:
        checksum = struct.pack("<I", self._checksum_in(file))
        for place in self.checksum_places:
            file.seek(place)
            file.write(checksum)

    def _checksum_in(self, file: BinaryIO) -> int:
        checksum = 0
        for block in blocks(file, self.start, self.size):
            checksum = zlib.crc32(block, checksum)
        return checksum


class Archive:
    """Members go by their names below the archive's one top folder."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self._zip = zipfile.ZipFile(file)
        if min((entry.header_offset for entry in self._zip.infolist()), default=0) > 0:
            raise EOFError  # the directory that was found belongs to an archive inside this one
        self._entries: dict[str, tuple[zipfile.ZipInfo, int]] = {}
        place = self._zip.start_dir
        for entry in self._zip.infolist():
            self._entries[entry.filename.partition("/")[2] or entry.filename] = (entry, place)
            file.seek(place)
            place += _DIRECTORY_ENTRY.size + sum(_DIRECTORY_ENTRY.unpack(file.read(_DIRECTORY_ENTRY.size)))
        if "byteorder" in self and self.read("byteorder") == b"big":
            raise InputError(f"{path}: was saved on a big-endian machine. Load and save it again on this one.")

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def read(self, name: str) -> bytes:
        entry = self._entry(name)
        if entry.file_size > LARGEST_DESCRIPTION:
            raise InputError(
                f"{self.path}: {name} claims {entry.file_size:,} bytes, past the limit of {LARGEST_DESCRIPTION:,}. "
                "Save the weights alone: torch.save(model.state_dict(), path)."
            )
        if entry.CRC == 0 and entry.compress_type == zipfile.ZIP_STORED:
            member = self.member(name)
            return b"".join(blocks(self._file, member.start, member.size))
        with self._zip.open(entry) as opened:
            return opened.read(entry.file_size)

    def member(self, name: str) -> Member:
        entry = self._entry(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            raise InputError(
                f"{self.path}: its tensors are compressed, so another tool has zipped it again. "
                "Load it and save it with torch."
            )
        self._file.seek(entry.header_offset)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        end = start + entry.file_size
        if signature != b"PK\x03\x04" or entry.compress_size != entry.file_size or end > self._zip.start_dir:
            raise ValueError(f"{name} does not fit in the archive")
        local_place = entry.header_offset + 14
        if entry.flag_bits & _HAS_DESCRIPTOR:
            self._file.seek(end)
            local_place = end + 4 if self._file.read(4) == b"PK\x07\x08" else end
        self._file.seek(local_place)
        if self._file.read(4) != struct.pack("<I", entry.CRC):
            raise ValueError(f"the two checksums of {name} differ")
        return Member(name, start, entry.file_size, entry.CRC, (local_place, self._entries[name][1] + 16))

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise ValueError(f"{name} is missing from the archive")
        return self._entries[name][0]


def blocks(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    """A stretch of a file, a little at a time."""
    step = 2**20
    file.seek(start)
    for done in range(0, size, step):
        yield file.read(min(step, size - done))
