"""Decoded pixels, kept so that overlapping reads and other threads do not decode them again."""

import os
import pickle
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

MEMORY_BYTES = 80 * 2**20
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


class PieceCache:
    """The pieces used most recently. Dear ones that no longer fit go to a temporary file."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES, disk_bytes: int = DISK_BYTES) -> None:
        self.memory_bytes = memory_bytes
        self._lock = threading.Lock()
        self._pieces: OrderedDict[Hashable, Piece] = OrderedDict()
        self._size = 0
        self._disk = _Ring(disk_bytes)
        self._decoding: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable) -> Piece | None:
        """The piece, if it is still kept."""
        with self._lock:
            if key in self._pieces:
                self._pieces.move_to_end(key)
                return self._pieces[key]
            return self._disk.get(key)

    def put(self, key: Hashable, piece: Piece) -> None:
        """Keep a piece, at the cost of the oldest."""
        with self._lock:
            if key not in self._pieces:
                self._pieces[key] = piece
                self._size += piece.size
            while self._size > self.memory_bytes:
                old_key, old = self._pieces.popitem(last=False)
                self._size -= old.size
                if old.dear:
                    self._disk.put(old_key, old)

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

    def put(self, key: Hashable, piece: Piece) -> None:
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
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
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
