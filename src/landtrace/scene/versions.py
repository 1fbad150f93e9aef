"""The files behind a raster, and what tells this version of them from others."""

import re
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from rasterio.io import DatasetReader

from landtrace.errors import InputError
from landtrace.scene.handles import with_dataset
from landtrace.scene.location import display_name, is_remote, local_stamp
from landtrace.scene.web import remote_stamp

_MOST_ASKED = 16  # Each remote source costs a request, whether or not the job reads it.
_IN_ARCHIVE = re.compile(r"/vsi(?:zip|tar|gzip|7z|rar)/\{?([^}]*)")


def files_behind(dataset: DatasetReader) -> list[str]:
    """GDAL's list of a raster's files, and what that omits: nested VRTs' sources, and archives."""
    files = list(dataset.files)
    known = {Path(file).resolve() for file in files[:1]}
    for file in files:  # It grows as it is read.
        if inner := _IN_ARCHIVE.match(file):
            within = Path(inner[1])
            files += [str(each) for each in (within, *within.parents) if each.is_file()]
        elif _is_local_vrt(file) and (place := Path(file).resolve()) not in known:
            known.add(place)
            with suppress(InputError):  # It stops only a job that reads it.
                files += with_dataset(file, attrgetter("files"))[1:]
    return list(dict.fromkeys(files))


def _is_local_vrt(file: str) -> bool:
    return file.lower().endswith(".vrt") and bool(local_stamp(file))


def version(dataset: DatasetReader, files: Sequence[str]) -> object:
    """What changes when a file does, or one of its sidecars and sources."""
    stamps = [(display_name(file), local_stamp(file)) for file in files]
    if any(stamp for _, stamp in stamps):
        remote = list(filter(is_remote, files))
        return stamps, [remote_stamp(url) for url in remote if len(remote) <= _MOST_ASKED]
    # With no date to go by, the pixels along the diagonal stand for the file.
    corners = [(dataset.height * n // 6, dataset.width * n // 6) for n in (1, 3, 5)]
    pixels = [dataset.read(1, window=((y, y + 256), (x, x + 256))).tobytes() for y, x in corners]
    return dataset.shape, dataset.transform, pixels
