"""Noticing that a video file is cut short, and reporting where it is damaged.

FFmpeg does not report that a file has lost its end. It reads up to the cut, and for some
containers it even shortens the duration to fit. So the container's own size fields are read here.
"""

import io
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from input_pipeline.audit import warn_once
from whenwhat_core.errors import InputError, first_few

logger = logging.getLogger(__name__)

# Damage less than this many seconds apart is reported as one span.
_MERGE_SECONDS = 1.0

_MP4_MEDIA_BOXES = (b"mdat", b"moof", b"moov")
_RIFF_UNKNOWN_SIZES = (0, 0xFFFFFFFF)
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
# Matroska's Segment, Cluster, SimpleBlock and BlockGroup.
_EBML_MEDIA_ELEMENTS = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xa3", b"\xa0")
_FLV_TAGS = (b"\x08", b"\x09", b"\x12")  # sound, picture and metadata
_TS_SYNC = b"\x47"
_TAIL_BYTES = 2**17  # holds a whole Ogg page, or a pack of a program stream


class Damage:
    """Collects the times at which a video is damaged, to report them in one warning."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spans: list[tuple[float, float]] = []

    def note(self, start: float, end: float) -> None:
        if self._spans and start - self._spans[-1][1] < _MERGE_SECONDS:
            earlier = self._spans.pop()
            start, end = min(start, earlier[0]), max(end, earlier[1])
        self._spans.append((start, end))

    def warn(self) -> None:
        spans = [
            f"from {start:.1f} to {end:.1f} s" if end - start > 0.1 else f"at {end:.1f} s"
            for start, end in self._spans
        ]
        if spans:
            warn_once(f"{self._path} is damaged {first_few(spans)}. Its rows there may be wrong.")


def check_size(path: Path) -> bool:
    """Refuses a file that lacks bytes. Returns whether its container says how many it needs."""
    with path.open("rb") as file:
        size, start = file.seek(0, io.SEEK_END), _read(file, 0, 12)
        readers = (read for magic, read in _READERS.items() if re.match(magic, start, re.DOTALL))
        reader = next(readers, None)
        end = max(reader(file, size), default=None) if reader else None
    if end is not None and end > size:
        raise cut_short(path, f"it needs at least {end:,} bytes, but has {size:,}")
    return end is not None


def cut_short(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is cut short: {cause}. Copy it again, or keep what is left with "
        "`ffmpeg -i FILE -c copy NEW_FILE`."
    )


def ends_in_zeros(path: Path) -> bool:
    """An unfinished download often has its full size, with zeros for what is still to come."""
    with path.open("rb") as file:
        return not any(_read(file, max(file.seek(0, io.SEEK_END) - 1024, 0), 1024))


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


# Each of the readers below yields the offsets at which the container says that its parts end.
_Ends = Iterator[int]


def _mp4_ends(file: BinaryIO, size: int) -> _Ends:
    offset = 0
    while offset + 8 <= size:
        header = _read(file, offset, 16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8:  # the box runs to the end of the file, wherever that is
            return
        offset += length
        if header[4:8] in _MP4_MEDIA_BOXES:  # cameras append data that is no box at all
            yield offset
        if header[4:8] == b"moof":  # a fragment's index promises a box with its media
            yield offset + 8


def _avi_ends(file: BinaryIO, size: int) -> _Ends:
    offset = 0
    while (header := _read(file, offset, 8))[:4] == b"RIFF":
        if (length := int.from_bytes(header[4:], "little")) in _RIFF_UNKNOWN_SIZES:
            return
        yield offset + length  # some writers count the header in, so its 8 bytes are not added
        offset += 8 + length + length % 2


def _asf_ends(file: BinaryIO, size: int) -> _Ends:
    _, found, properties = _read(file, 0, 2**16).partition(_ASF_FILE_PROPERTIES)
    if found and len(properties) > 72 and not properties[72] & 1:  # a broadcast states no size
        yield int.from_bytes(properties[24:32], "little")


def _matroska_ends(file: BinaryIO, size: int) -> _Ends:
    offset = 0
    while offset < size and (header := _read(file, offset, 12))[0] >= 0x10:
        # An element starts with its id and its length, whose leading zeros give their widths.
        id_width = 9 - header[0].bit_length()
        width = 9 - header.ljust(12, b"\x80")[id_width].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(header[id_width : id_width + width]) & unknown
        offset += id_width + width
        if length != unknown:  # a live recording states only the lengths of the elements inside
            offset += length
            if header[:id_width] in _EBML_MEDIA_ELEMENTS:
                yield offset


def _transport_stream_ends(file: BinaryIO, size: int) -> _Ends:
    for length, sync in ((188, 0), (192, 4), (204, 0)):
        last = (size - 1) // length * length
        starts = (0, length, 2 * length, last - length, last)
        if all(_read(file, max(start, 0) + sync, 1) == _TS_SYNC for start in starts):
            yield last + length


def _program_stream_ends(file: BinaryIO, size: int) -> _Ends:
    start = max(size - _TAIL_BYTES, 0)
    tail = _read(file, start, _TAIL_BYTES)
    packets = re.compile(rb"\0\0\x01[\xbb-\xef](..)", re.DOTALL)
    offset = tail.rfind(b"\0\0\x01\xba")  # the last pack, whose header is under 32 bytes
    packet = packets.search(tail, offset, offset + 32) if offset >= 0 else None
    while packet:
        offset = packet.end() + int.from_bytes(packet[1])
        yield start + offset
        packet = packets.match(tail, offset)


def _ogg_ends(file: BinaryIO, size: int) -> _Ends:
    tail = _read(file, max(size - _TAIL_BYTES, 0), _TAIL_BYTES)
    _, found, page = tail.rpartition(b"OggS\0")
    if found and len(page) > 21:
        yield size - len(page) + 22 + page[21] + sum(page[22 : 22 + page[21]])


def _flv_ends(file: BinaryIO, size: int) -> _Ends:
    offset = int.from_bytes(_read(file, 5, 4)) + 4
    while (header := _read(file, offset, 4))[:1] in _FLV_TAGS:
        offset += 15 + int.from_bytes(header[1:])
        yield size if offset - 4 == size else offset  # some writers omit the last tag's trailer


def _gif_ends(file: BinaryIO, size: int) -> _Ends:
    if b"\0;" not in _read(file, max(size - 32, 0), 32):  # the trailer, before any padding
        yield size + 1


# A reader is chosen by the file's first bytes, since FFmpeg cannot open some truncated files.
_READERS: dict[bytes, Callable[[BinaryIO, int], _Ends]] = {
    rb"....(ftyp|moov|mdat|wide|free)": _mp4_ends,
    rb"RIFF....AVI ": _avi_ends,
    rb"\x30\x26\xb2\x75": _asf_ends,
    rb"\x1a\x45\xdf\xa3": _matroska_ends,
    rb"\0\0\x01\xba": _program_stream_ends,
    rb"FLV": _flv_ends,
    rb"OggS": _ogg_ends,
    rb"GIF8": _gif_ends,
    rb"(....)?\x47": _transport_stream_ends,
}
