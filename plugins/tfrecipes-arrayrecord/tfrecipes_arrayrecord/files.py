"""ArrayRecord files, through their library, which takes local paths and fails quietly."""

import errno
import os
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from tfrecipes import DataError, File

SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
# Grain wants groups of one, and encoded images gain nothing from compression.
_WRITING = "group_size:1,uncompressed,max_parallelism:1"
_READING = "readahead_buffer_size:0,max_parallelism:0"  # no threads, so it survives a fork


def write(path: str, records: Iterable[bytes]) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    try:
        writer = ArrayRecordWriter(os.fsencode(path), _WRITING)
        for record in records:
            writer.write(record)
        writer.close()
    except RuntimeError as error:
        codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        code = next((code for code in codes if os.strerror(code) in str(error)), errno.EIO)
        raise OSError(code, str(error), path) from error


class Reader:
    """Of a file that is local, or has a local copy."""

    def __init__(self, file: File) -> None:
        self._file, self._lock = file, threading.Lock()
        self._reader = self._open()
        self.count: int = self._reader.num_records()

    def _open(self) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        file = self._file
        if file.read(0, len(SIGNATURE)) != SIGNATURE:
            raise DataError("not an ArrayRecord file, or corrupt from its first byte")
        try:
            path = os.fsencode(file.spill.path if file.spill else file.path)
            reader = ArrayRecordReader(path, _READING, file_reader_buffer_size=2**15)
            if reader.ok():
                return reader
        except RuntimeError:
            pass
        raise DataError("truncated, or the index at its end is damaged", "fetch it again")

    def read(self, numbers: Sequence[int]) -> Sequence[bytes | DataError]:
        with self._lock:
            try:
                return list(self._reader.read(numbers))
            except (RuntimeError, UnicodeDecodeError) as error:
                fault = DataError(f"it is damaged: {str(error).partition(';')[0]}")
                self._reader = self._open()  # one that has failed stays so
        if len(numbers) == 1:
            return [fault]
        return [found for number in numbers for found in self.read([number])]


@lru_cache(64)
def kept_reader(file: File, process: int) -> Reader:
    """For random access, where opening costs more than reading. Each process has its own."""
    return Reader(file)
