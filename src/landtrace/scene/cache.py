"""Decoded pixels, kept so that overlapping reads and other threads do not decode them again."""

import os
import pickle
import tempfile
import threading
import zlib
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

MEMORY_BYTES = 72 * 2**20
HOLES_BYTES = 24 * 2**20
DISK_BYTES = 2 * 2**30


class Piece(NamedTuple):
    """Decoded pixels. `valid` is None if all are; a `dear` piece is slow to decode again."""

    values: np.ndarray
    valid: np.ndarray | None
    dear: bool

    @property
    def size(self) -> int:
        """Bytes of memory, with an allowance for the objects."""
        return self.values.nbytes + (0 if self.valid is None else self.valid.nbytes) + 1024


class _Recent[T]:
    """Items with sizes, the least recently used first."""

    def __init__(self) -> None:
        self.size = 0
        self._items: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: Hashable, item: T, size: int) -> None:
        self.remove(key)
        self._items[key] = item, size
        self.size += size

    def remove(self, key: Hashable) -> T | None:
        item, size = self._items.pop(key, (None, 0))
        self.size -= size
        return item

    def remove_oldest(self) -> tuple[Hashable, T]:
        key, (item, size) = self._items.popitem(last=False)
        self.size -= size
        return key, item


class PieceCache:
    """Recent pieces, and for much longer their holes. Dear ones that do not fit go to a file.

    That file is in `folder`, or else in the system's folder for temporary files.
    """

    def __init__(self, memory_bytes: int = MEMORY_BYTES, disk_bytes: int = DISK_BYTES) -> None:
        self.memory_bytes = memory_bytes
        self.folder: Path | None = None
        self._lock = threading.Lock()
        self._wanted: _Recent[Piece] = _Recent()
        self._spent: _Recent[Piece] = _Recent()
        self._holes: _Recent[bytes] = _Recent()
        self._disk = _Ring(disk_bytes)
        self._decoding: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable) -> Piece | None:
        """The piece, if it is still kept."""
        with self._lock:
            return self._wanted.get(key) or self._spent.get(key) or self._disk.get(key)

    def put(self, key: Hashable, piece: Piece) -> None:
        """Keep a piece, at the cost of the oldest."""
        with self._lock:
            self._spent.remove(key)
            self._wanted.put(key, piece, piece.size)
            while self._wanted.size + self._spent.size > self.memory_bytes:
                # Some spent pieces stay, for a neighbouring block that another thread has.
                if self._spent.size > self.memory_bytes // 4:
                    self._spent.remove_oldest()
                    continue
                old_key, old = self._wanted.remove_oldest()
                if old.dear:
                    self._disk.put(old_key, old, self.folder)

    def spend(self, key: Hashable) -> None:
        """Mark a piece as unlikely to be read again, so that it is among the first to go."""
        with self._lock:
            if piece := self._wanted.remove(key):
                self._spent.put(key, piece, piece.size)

    def get_valid(self, key: Hashable, shape: tuple[int, int]) -> np.ndarray | bool | None:
        """Which pixels of a piece are valid: True for all, and None if that is not kept."""
        with self._lock:
            packed = self._holes.get(key)
        if not packed:
            return None if packed is None else True
        bits = np.frombuffer(zlib.decompress(packed), np.uint8)
        return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)

    def put_valid(self, key: Hashable, valid: np.ndarray | None) -> None:
        """Keep which pixels of a piece are valid (None: all), in a few bytes."""
        packed = b"" if valid is None else zlib.compress(np.packbits(valid).tobytes(), 1)
        with self._lock:
            self._holes.put(key, packed, len(packed) + 300)
            while self._holes.size > HOLES_BYTES:
                self._holes.remove_oldest()

    def decoding(self, key: Hashable) -> threading.Lock:
        """The lock to hold while decoding `key`, so that only one thread does."""
        with self._lock:
            return self._decoding.setdefault(key, threading.Lock())


class _Ring:
    """A nameless file of bounded size, in which new pieces overwrite the oldest."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._file: IO[bytes] | None = None
        self._written = 0  # Bytes over all laps; a piece's place counts them too.
        self._places: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()

    def get(self, key: Hashable) -> Piece | None:
        if self._file is None or key not in self._places:
            return None
        start, size = self._places[key]
        self._file.seek(start % self._capacity)
        return pickle.loads(self._file.read(size))

    def put(self, key: Hashable, piece: Piece, folder: Path | None) -> None:
        data = pickle.dumps(piece, pickle.HIGHEST_PROTOCOL)
        if key in self._places or len(data) > self._capacity:
            return
        room = self._capacity - self._written % self._capacity
        start = self._written + (room if len(data) > room else 0)
        self._written = start + len(data)
        while (
            self._places and next(iter(self._places.values()))[0] < self._written - self._capacity
        ):
            self._places.popitem(last=False)
        with suppress(OSError):  # With a full disk, the piece is decoded again instead.
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            self._file.seek(start % self._capacity)
            if self._file.write(data) == len(data):
                self._places[key] = start, len(data)


_caches: dict[int, PieceCache] = {}


def piece_cache() -> PieceCache:
    """This process's cache. A forked child starts its own."""
    process = os.getpid()
    return _caches.get(process) or _caches.setdefault(process, PieceCache())


def empty_cache() -> None:
    """Free the cache's memory and its temporary file."""
    _caches.pop(os.getpid(), None)
