"""Opening a file, a URL or a folder of sheets as a layer of its raw values."""

from collections.abc import Iterator
from contextlib import contextmanager

from landtrace.errors import InputError
from landtrace.scene.cache import empty_cache
from landtrace.scene.declared import Declared
from landtrace.scene.decode import Channels
from landtrace.scene.folder import batch_files, raster_files, read_headers
from landtrace.scene.handles import close_idle
from landtrace.scene.header import Header
from landtrace.scene.location import Location, display_name, is_remote
from landtrace.scene.mosaic import Raster
from landtrace.scene.sheet import Sheet

__all__ = [
    "Declared",
    "Raster",
    "batch_files",
    "display_name",
    "is_remote",
    "open_raster",
    "raster_files",
    "release_files",
    "releasing_files",
]


def open_raster(path: Location, declared: Declared | None = None, nearest: bool = False) -> Raster:
    """All bands but alpha, in the file's own type. Give `nearest` for class codes."""
    headers = read_headers(path, declared or Declared())
    nearest = nearest or headers[0].colormap is not None
    sheets = [Sheet(header, _all_channels(header), nearest) for header in headers]
    for sheet in sheets:
        if _meaning(sheet) != _meaning(sheets[0]):
            raise InputError(
                f"{sheet.header.name} differs from {headers[0].name} in its number of bands, its "
                "units or its scale. Keep one kind of raster in a folder."
            )
    return Raster(display_name(path), sheets)


def release_files() -> None:
    """Close the files and free the pixels kept from reading. Layers stay usable."""
    close_idle()
    empty_cache()


@contextmanager
def releasing_files() -> Iterator[None]:
    """For a whole job, so that the user can move or delete its inputs however it ends."""
    try:
        yield
    finally:
        release_files()


def _all_channels(header: Header) -> Channels:
    count = len(header.colours)
    alpha = count if count > 1 and header.colours[-1] == "alpha" else None
    return Channels(tuple(range(1, count + (alpha is None))), alpha)


def _meaning(sheet: Sheet) -> tuple[object, ...]:
    header = sheet.header
    in_metres = (header.units or "m").lower() in ("m", "metre", "meter", "metres", "meters")
    return len(sheet.channels.bands), in_metres or header.units, header.scale, header.offset
