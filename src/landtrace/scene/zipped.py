"""Vector layers in a zip, unpacked so that they are read and checked like any others.

GDAL finds no layer in a zipped folder or beside a README, and the checks for lost rows need files.
"""

import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from landtrace.errors import InputError
from landtrace.limits import MAX_UNZIPPED_BYTES
from landtrace.scene.location import local_stamp
from landtrace.scene.vector_file import OGR_SUFFIXES, suffix


class _Unpacked:
    """A zip's layers, in a temporary folder that lasts as long as this does."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        layers = _layer_names(archive.namelist())
        wanted = [each for each in archive.infolist() if _stem(each.filename) in layers]
        if sum(each.file_size for each in wanted) > MAX_UNZIPPED_BYTES:
            raise InputError(
                f"{archive.filename} holds more than {MAX_UNZIPPED_BYTES >> 30} GB of layers. "
                "Unzip it, and give the layer's own file."
            )
        self.folder = tempfile.mkdtemp(prefix="landtrace-")
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        # Where each lands is zipfile's to say: it keeps a name such as `../a.shp` inside.
        placed = {_dataset(each.filename): archive.extract(each, self.folder) for each in wanted}
        self.layers = [_dataset(placed[name]) for name in sorted(layers.values())]


@contextmanager
def layer_files(path: str | Path) -> Iterator[Sequence[str | Path]]:
    """The files that may hold the layer: those in a local zip, or else `path` itself."""
    if suffix(path) != ".zip" or not Path(path).is_file():
        yield [path]
        return
    unpacked = _unpack(Path(path).absolute(), local_stamp(str(path)))
    try:
        yield unpacked.layers or [path]
    except InputError as error:
        raise InputError(str(error).replace(unpacked.folder, str(path))) from None


@lru_cache(4)  # A job opens its layers several times.
def _unpack(path: Path, _stamp: tuple[int, ...]) -> _Unpacked:
    try:
        with zipfile.ZipFile(path) as archive:
            return _Unpacked(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(
            f"{path} cannot be unzipped ({error}). Download it again, or unzip it yourself."
        ) from None


def _layer_names(members: Sequence[str]) -> dict[Path, Path]:
    """One name for each stem, however many formats its layer comes in."""
    # macOS adds a twin of each file, whose name starts so.
    names = {_dataset(name) for name in members if not Path(name).name.startswith("._")}
    known = [name for name in names if suffix(name) in OGR_SUFFIXES]
    # Beside another layer, a `.json` is metadata.
    known = [name for name in known if suffix(name) != ".json"] or known
    known.sort(key=lambda name: OGR_SUFFIXES.index(suffix(name)), reverse=True)
    return {_stem(name): name for name in known}


def _dataset(name: str | Path) -> Path:
    """The file, or the geodatabase that it is part of."""
    return next((each for each in Path(name).parents if suffix(each) == ".gdb"), Path(name))


def _stem(name: str | Path) -> Path:
    dataset = _dataset(name)
    return dataset.parent / dataset.stem
