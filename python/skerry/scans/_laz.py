"""The compressed points of a LAZ file, through lazrs."""

import contextlib
import io
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from skerry.scans._las_layout import Layout
from skerry.scans._scan import CHUNK_POINTS, Records, spans
from skerry.scans._splice import read_range

LASZIP = (b"laszip encoded", 22204)

Table = list[tuple[int, int]]  # Each chunk's points and bytes.

_UNCHUNKED = 1  # The compressor of LASzip 1.
_CHUNK_SIZE = slice(12, 16)  # In the record, as are the next.
_INDEX_COUNT, _INDEX_START = slice(16, 24), slice(24, 32)
_ITEMS_START = 34  # Each has a type, a size and a version.
_OLD_WAVE_PACKET, _NEW_WAVE_PACKET = 9, 13
_OFFSET = struct.Struct("<q")


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A Rust panic is no Exception, and its class cannot be imported.
        if type(error).__name__ not in ("LazrsError", "PanicException"):
            raise
        raise ValueError(f"its compressed points are cut short or damaged ({error})") from error


class CompressedPoints:
    """lazrs allocates what the file claims, and aborts if it cannot, so that is checked first."""

    def __init__(self, layout: Layout, dtype: np.dtype[Any]) -> None:
        import lazrs

        self._layout, self.dtype = layout, dtype
        self._record = bytearray(layout.first_data(LASZIP))
        if not self._record:
            raise ValueError("its points are compressed, and it has no LASzip record")
        self.start, self.stop = layout.points_start, layout.next_part(layout.points_start + 1)
        self.table: Table = []
        is_chunked = _integer(self._record[:2]) != _UNCHUNKED
        if not is_chunked:  # lazrs would take its chunk size for a call to read a table.
            self._record[_CHUNK_SIZE] = CHUNK_POINTS.to_bytes(4, "little")
        with _decoding():
            self._vlr = lazrs.LazVlr(bytes(self._record))
            self.has_variable_chunks: bool = self._vlr.uses_variable_size_chunks()
            if self._vlr.item_size() != dtype.itemsize:
                raise ValueError(
                    f"its points have {dtype.itemsize} bytes by its header, and "
                    f"{self._vlr.item_size()} by its LASzip record"
                )
            if is_chunked and (layout.count > 0 or self.stop > self.start + _OFFSET.size):
                self._read_table()

    def _read_table(self) -> None:
        import lazrs

        layout, first = self._layout, self.start + _OFFSET.size
        place = _integer(read_range(layout.path, self.start, 8))
        if is_streamed := place == -1:  # Its writer could not seek back.
            place = _integer(read_range(layout.path, layout.size - 8, 8))
        chunks = _integer(read_range(layout.path, place + 4, 4))
        if not first <= place <= layout.size - 8 or not 0 <= chunks <= place - first:
            raise ValueError("it is cut short or damaged: its table of chunks is missing")
        with layout.path.open("rb") as file:
            file.seek(self.start)
            self.table = lazrs.read_chunk_table(file, self._vlr)
        if sum(size for _, size in self.table) > place - first:
            raise ValueError("its table of chunks is damaged")
        most = sum(count for count, _ in self.table)
        # The last chunk of a fixed size may have fewer. One without points is a few bytes long.
        last = self.table[-1] if self.table and not self.has_variable_chunks else (0, 0)
        least = most - last[0] + (last[1] >= self.dtype.itemsize)
        if not least <= layout.count <= most:
            found = f"{least} to {most}" if least < most else most
            raise ValueError(f"its header has {layout.count} points, and its data {found}")
        # Only writing the table again shows where it ends.
        lazrs.write_chunk_table(again := io.BytesIO(), self.table, self._vlr)
        is_alike = read_range(layout.path, place, again.tell()) == again.getvalue()
        self.stop = (
            place + again.tell() if is_alike and not is_streamed else layout.next_part(place)
        )

    def chunks(self, counts: Sequence[int] = ()) -> Iterator[Records]:
        """With that many points each, if `counts` says."""
        import lazrs

        if self._layout.count == 0:
            yield np.empty(0, self.dtype)
            return
        # The parallel decoder holds whole chunks.
        is_parallel = self.table and max(self.table)[0] <= 4 * CHUNK_POINTS
        kind = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
        with self._layout.path.open("rb") as file, _decoding():
            file.seek(self.start)
            decoder = kind(file, bytes(self._record))
            for count in counts or (span.stop - span.start for span in spans(self._layout.count)):
                points = np.empty(count, self.dtype)
                decoder.decompress_many(points.view(np.uint8))
                yield points


class Compressor:
    def __init__(self, layout: Layout, format_id: int, extra_size: int, is_variable: bool) -> None:
        import lazrs

        vlr = lazrs.LazVlr.new_for_compression(format_id, extra_size, is_variable)
        self._record = bytearray(vlr.record_data())
        items = np.frombuffer(self._record, "<u2", offset=_ITEMS_START).reshape(-1, 3)
        # lazrs calls its old wave packets version 2, which LASzip refuses. They are version 1.
        items[items[:, 0] == _OLD_WAVE_PACKET, 2] = 1
        self._has_new_wave_packets = _NEW_WAVE_PACKET in items[:, 0]
        self._vlr, self._old = lazrs.LazVlr(bytes(self._record)), layout.first_data(LASZIP)

    def record(self, moved: Callable[[int], int] = int) -> bytes:
        """It still points at an index that LAStools has appended to the file."""
        record, start = self._record.copy(), _integer(self._old[_INDEX_START])
        if start > 0:
            record[_INDEX_COUNT], record[_INDEX_START] = (
                self._old[_INDEX_COUNT],
                _OFFSET.pack(moved(start)),
            )
        return bytes(record)

    def write(self, file: BinaryIO, batches: Iterable[list[Records]]) -> Table:
        """If chunks may have any size, each array is one."""
        import lazrs

        start, encoder = file.tell(), lazrs.ParLasZipCompressor(file, self._vlr)
        for batch in batches:
            parts = [points.view(np.uint8) for points in batch]
            for part in parts if self._has_new_wave_packets else ():
                self._refuse_loss(part)
            if self._vlr.uses_variable_size_chunks():
                encoder.compress_chunks(parts)
            else:
                encoder.compress_many(*parts)
        encoder.done()
        stop = file.tell()
        file.seek(start)
        table: Table = lazrs.read_chunk_table(file, self._vlr)
        file.seek(stop)
        return table

    def _refuse_loss(self, part: NDArray[np.uint8]) -> None:
        """lazrs 0.8 garbles wave packets where the scanner's channel changes."""
        import lazrs

        record, again = self._record.copy(), np.empty_like(part)
        record[_CHUNK_SIZE] = len(part).to_bytes(4, "little")
        packed = lazrs.compress_points(lazrs.LazVlr(bytes(record)), part, False)
        lazrs.decompress_points(packed, bytes(record), again, False)
        if not np.array_equal(again, part):
            raise ValueError(
                "lazrs would change the wave packets of its several scanner channels: write a .las"
            )


def _integer(data: bytes | bytearray) -> int:
    return int.from_bytes(data, "little", signed=True)
