"""Compiled models kept between runs: loading one takes a sixth of the time of compiling it.

The cache only saves time. A file that is missing, spoiled or cannot be written is done without.
"""

import os
from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng

MOST_FILES = 8
_SUFFIX = ".compiled"


def cache_folder() -> Path | None:
    """`LANDTRACE_CACHE`, which is off when empty, or else a folder in the user's cache."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    folder = os.environ.get("LANDTRACE_CACHE", f"{usual}/landtrace")
    with suppress(RuntimeError):  # This user has no home.
        return Path(folder).expanduser() if folder else None
    return None


def recall(key: str) -> bytes | None:
    """What was kept under `key`, if it is whole."""
    if folder := cache_folder():
        with suppress(OSError):
            path = folder / f"{key}{_SUFFIX}"
            data = path.read_bytes()
            if data[4:] and data[:4] == _checksum(data[4:]):
                with suppress(OSError):
                    os.utime(path)
                return data[4:]
    return None


def keep(key: str, data: bytes) -> None:
    """Keep `data`, at the cost of the files least recently used."""
    if not (folder := cache_folder()):
        return
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # With the same suffix, a file that a kill leaves behind is cleared away in its turn.
        partial = folder / f"{os.urandom(8).hex()}{_SUFFIX}"
        try:
            partial.write_bytes(_checksum(data) + data)
            partial.replace(folder / f"{key}{_SUFFIX}")
        finally:  # On a full disk, it has taken the last of the room that the job needs.
            partial.unlink(missing_ok=True)
        by_age = sorted(folder.glob(f"*{_SUFFIX}"), key=lambda path: path.stat().st_mtime_ns)
        for path in by_age[:-MOST_FILES]:
            path.unlink()


def _checksum(data: bytes) -> bytes:
    return zlib_ng.crc32(data).to_bytes(4)
