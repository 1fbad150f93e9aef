"""GDAL's messages: kept free of secrets, and watched for failures that it does not raise.

When a connection drops, GDAL often only logs that, and carries on without a CRS or a mask.
"""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from rasterio.errors import RasterioIOError

from landtrace.wording import without_secrets

_FAILED_READ = re.compile(r"IO error|Read error|Can ?not read|Failed to read|Premature end")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
# rasterio logs GDAL's errors here, as INFO.
_GDAL_LOGGERS = ("rasterio._env", "rasterio._err")

_secret_tails: set[str] = set()
_thread = threading.local()


def guard_secrets(url: str) -> None:
    """Keep the URL's secrets out of `scrubbed` text, and out of libraries' logs from now on."""
    # GDAL also names a file by what follows the last slash, which is all or part of the query.
    if len(tail := url.partition("?")[2].rpartition("/")[2]) > 3:
        _secret_tails.add(tail)
    _filter_logs()


def scrubbed(message: str) -> str:
    """A message from GDAL without the secrets of any guarded URL."""
    message = _QUERY.sub("", without_secrets(message))
    for tail in list(_secret_tails):
        message = message.replace(tail, "")
    return message


@contextmanager
def no_failed_reads() -> Iterator[None]:
    """Raise if GDAL logs a failed read on this thread. It needs `guard_secrets` first."""
    _thread.failed = False
    yield
    if _thread.failed:
        raise RasterioIOError("part of it did not arrive")


def errors_logged() -> int:
    """How many errors GDAL has logged on this thread since the first call."""
    _filter_logs()
    return getattr(_thread, "errors", 0)


@cache
def _filter_logs() -> None:
    ours = [name for name in list(logging.root.manager.loggerDict) if name.startswith("rasterio")]
    for name in (*ours, "urllib3.connectionpool", "urllib3.connection"):
        logging.getLogger(name).addFilter(_check)
    for name in _GDAL_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)


def _check(record: logging.LogRecord) -> bool:
    """Scrub a record and note a failure. Let through only what would have been logged anyway."""
    record.msg, record.args = scrubbed(record.getMessage()), ()
    if record.name not in _GDAL_LOGGERS:
        return True
    if "signalled an error" in record.msg:
        _thread.errors = errors_logged() + 1
    if _FAILED_READ.search(record.msg):
        _thread.failed = True
    return logging.getLogger("rasterio").isEnabledFor(record.levelno)
