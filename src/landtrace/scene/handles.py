"""Open GDAL datasets: a bounded pool shared by threads, with retries and plain errors."""

import atexit
import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from landtrace.errors import InputError
from landtrace.scene.gdal_log import errors_logged, guard_secrets, no_failed_reads, scrubbed
from landtrace.scene.location import display_name, is_remote

MOST_IDLE_HANDLES = 32
_MOST_SPOILED = 100  # By then GDAL has forgotten the oldest one's failed source.
# Decoded pixels are kept in `scene.cache`; GDAL needs room only for those being decoded.
GDAL_CACHE_BYTES = 24 * 2**20
# Seconds to wait before each new try of a remote read.
RETRY_PAUSES = (0.0, 0.0, 0.1, 0.1, 0.2, 0.2, 0.5, 0.5, 1.0, 2.0, 4.0, 8.0)

# GDAL lists a folder to find sidecars whatever their case, and gives up after so many names.
_MOST_LISTED = 1000
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".gz", ".tgz")

_LOCAL_OPTIONS = {"GTIFF_DIRECT_IO": "YES"}  # Uncompressed strips are then read by window.
_CROWDED_OPTIONS = _LOCAL_OPTIONS | {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
_REMOTE_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_LOW_SPEED_TIME": "30",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
    # GDAL would remember a failure, or an old version, for the life of the process.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/",
}
# Failures that another try will not mend.
_LASTING = re.compile(r"response code[^:]*: 40[0-7]|Range downloading not supported")

decode_alone = ContextVar("decode_alone", default=False)
"""Keeps each read to one core. Left alone, GDAL decodes JPEG 2000 and VRTs on all of them."""

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class _Pool:
    """Datasets that nobody is reading, oldest first. A GDAL dataset serves one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[tuple[str, DatasetReader]] = []

    def take(self, key: str) -> DatasetReader | None:
        with self.lock:
            for index in reversed(range(len(self.idle))):
                if self.idle[index][0] == key:
                    return self.idle.pop(index)[1]
        return None

    def give(self, key: str, dataset: DatasetReader, most: int) -> None:
        with self.lock:
            self.idle.append((key, dataset))
        self.trim(most)

    def trim(self, most: int) -> None:
        with self.lock:
            while len(self.idle) > most:
                self.idle.pop(0)[1].close()


# A forked child shares file positions with its parent, so it neither uses nor closes its handles.
_pools: dict[tuple[int, bool], _Pool] = {}


def _pool(spoiled: bool = False) -> _Pool:
    return _pools.setdefault((os.getpid(), spoiled), _Pool())


def with_dataset[T](
    path: str,
    use: Callable[[DatasetReader], T],
    keep_as: str | None = None,
    remote: bool = False,
    **open_options: str,
) -> T:
    """Call `use` on the open raster. With `keep_as`, the handle is pooled under that key.

    A URL, or a file that draws on `remote` ones, is opened again and `use` repeated after a
    failure. What still fails becomes an `InputError`, with no secret in it or in its causes.
    """
    _bound_gdal_cache()
    remote = remote or is_remote(path)
    if remote:
        guard_secrets(path)
    pauses = list(RETRY_PAUSES if remote else ())
    options = _REMOTE_OPTIONS if remote else _options_in(Path(path).parent)
    threads = {"GDAL_NUM_THREADS": "1"} if decode_alone.get() else {}
    while True:
        dataset = _pool().take(keep_as) if keep_as else None
        errors, sound = errors_logged(), False
        with rasterio.Env(**options, **threads):
            try:
                with no_failed_reads() if remote else nullcontext():
                    dataset = dataset or rasterio.open(path, sharing=False, **open_options)
                    result = use(dataset)
                sound = errors_logged() == errors or dataset.driver != "VRT"
                return result
            except (OSError, RasterioError, CPLE_BaseError, CRSError, UnicodeError) as error:
                cause = _first_cause(error)
            finally:
                if dataset is not None:
                    _put_away(dataset, keep_as, sound)
        if not pauses or _LASTING.search(cause):
            raise InputError(
                _explain(display_name(path), cause, remote, opened=dataset is not None)
            )
        time.sleep(pauses.pop(0))


def _put_away(dataset: DatasetReader, keep_as: str | None, sound: bool) -> None:
    if sound and keep_as:
        _pool().give(keep_as, dataset, MOST_IDLE_HANDLES)
    elif sound or dataset.driver != "VRT":
        dataset.close()
    else:
        # GDAL remembers a source that failed to open by the VRT's address in memory, and from
        # then on reads it as zeros with no error. Once closed, a new VRT could get that address.
        _pool(spoiled=True).give("", dataset, _MOST_SPOILED)


@atexit.register  # Left to the interpreter's last moments, rasterio prints an error for each.
def _close_all() -> None:
    _pool(spoiled=True).trim(0)
    close_idle()


def close_idle() -> None:
    """Close every pooled dataset, so that its file can be moved or deleted."""
    _pool().trim(0)
    _options_in.cache_clear()  # A folder may hold other files by the next job.


@lru_cache
def _options_in(folder: Path) -> dict[str, str]:
    """Spares each of 5,000 sheets a listing that GDAL would give up."""
    with suppress(OSError), os.scandir(folder) as names:
        if next(islice(names, _MOST_LISTED, None), None):
            return _CROWDED_OPTIONS
    return _LOCAL_OPTIONS


@cache
def _bound_gdal_cache() -> None:
    """GDAL's own default is 5% of the machine's memory."""
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", GDAL_CACHE_BYTES)


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(scrubbed(str(error)).split()).rstrip(".")


def _explain(name: str, cause: str, remote: bool, opened: bool) -> str:
    if remote:
        return (
            f"{name} cannot be read ({cause}). Check the address, that any signature is still "
            "valid and that the server takes range requests; or download the file."
        )
    if "codec can't" in cause:
        return (
            f"{name} has a name or tags that are not UTF-8. Rename it, or save it again with "
            "plain band names."
        )
    if "Permission denied" in cause:
        return f"{name} cannot be read: permission is denied. Give this user read access to it."
    if "No such file" in cause or "does not exist" in cause:
        if opened:
            return f"{name} refers to a file that is missing ({cause}). Put that file back."
        return f"{name} does not exist. Check the path."
    if "not recognized as" in cause and name.lower().endswith(_ARCHIVES):
        return f"{name} is an archive. Unpack it, and give the image or the folder that it holds."
    if "not recognized as" in cause:
        return (
            f"{name} is not a raster in a format that GDAL reads here, or is damaged. "
            "Give a GeoTIFF, JPEG 2000, JPEG, PNG or VRT file, or a folder of them."
        )
    return f"{name} is truncated or damaged ({cause}). Copy, download or export it again."
