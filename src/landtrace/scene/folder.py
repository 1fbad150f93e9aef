"""Folders of rasters: which files count, and whether they are one scene or a batch."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from landtrace import limits
from landtrace.errors import InputError
from landtrace.progress import say, task
from landtrace.scene.declared import Declared
from landtrace.scene.header import Header, read_header
from landtrace.scene.location import Location

_WORTH_A_PROGRESS_BAR = 500
_PICTURES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".ppm", ".pgm"}
# ECW and MrSID are listed so that they are refused by name, not passed over.
RASTER_SUFFIXES = _PICTURES | {
    *(".tif", ".tiff", ".gtiff", ".jp2", ".j2k", ".img", ".vrt", ".asc", ".bil", ".bip", ".bsq"),
    *(".ntf", ".nitf", ".pix", ".hgt", ".dem", ".flt", ".ers", ".sdat", ".ecw", ".sid"),
}


def raster_files(folder: Path) -> list[Path]:
    """The rasters directly in a folder, by name, without sidecars or hidden files."""
    try:
        named = [file for file in folder.iterdir() if file.suffix.lower() in RASTER_SUFFIXES]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check access.") from error
    if len(named) > limits.MAX_SHEETS:
        raise InputError(
            f"{folder} holds {len(named):,} rasters, and the limit is {limits.MAX_SHEETS:,}. "
            "Split it into regions."
        )
    return sorted(file for file in named if not (file.name.startswith(".") or file.is_dir()))


def batch_files(path: Location, declared: Declared | None = None) -> dict[str, Path] | None:
    """The tiles of a folder by stem, if none is georeferenced; else None."""
    files = raster_files(Path(path)) if Path(path).is_dir() else []
    headers = (read_header(file, declared or Declared()) for file in _maybe_placed(files))
    return by_stem(files) if files and not any(h.grid.georeferenced for h in headers) else None


def _maybe_placed(files: list[Path]) -> Iterator[Path]:
    """The first file, and the rest but for pictures with no sidecar, which cannot be placed."""
    if files:
        yield files[0]
        named = Counter(each.name.partition(".")[0].lower() for each in files[0].parent.iterdir())
        for file in files[1:]:
            if (
                file.suffix.lower() not in _PICTURES
                or named[file.name.partition(".")[0].lower()] > 1
            ):
                yield file


def by_stem(files: Iterable[Path]) -> dict[str, Path]:
    """The files by their stems, which must differ."""
    tiles: dict[str, Path] = {}
    for file in files:
        if tiles.setdefault(file.stem, file) != file:
            raise InputError(
                f"{tiles[file.stem]} and {file.name} have the same stem, by which tiles are paired "
                "and results named. Rename or move one."
            )
    return tiles


def read_headers(path: Location, declared: Declared) -> list[Header]:
    """The header of a file, or those of the georeferenced sheets in a folder."""
    if not Path(path).is_dir():
        return [read_header(path, declared)]
    files = raster_files(Path(path))
    if not files:
        return [_folder_format(path, declared)]
    headers = _without_indexes(_read_all(files, declared))
    placed = [header for header in headers if header.grid.georeferenced]
    if not placed and len(headers) > 1:
        raise InputError(
            f"{path} holds tiles with no georeferencing, which cannot be joined into one scene. "
            "Give one file, or the tiles' CRS with --input-crs if they have world files."
        )
    formats = {_suffix(header) for header in placed}
    for header in headers if placed else ():
        if not header.grid.georeferenced:
            _pass_over(header, is_stray=_suffix(header) in _PICTURES - formats, count=len(placed))
    return placed or headers


def _read_all(files: list[Path], declared: Declared) -> list[Header]:
    if len(files) < _WORTH_A_PROGRESS_BAR:
        return [read_header(file, declared) for file in files]
    headers = []
    with task("Opening the sheets", len(files)) as advance:
        for file in files:
            headers.append(read_header(file, declared))
            advance()
    return headers


def _folder_format(path: Location, declared: Declared) -> Header:
    """Some formats, such as Zarr and Esri grids, are a folder."""
    try:
        return read_header(path, declared)
    except InputError:
        raise InputError(
            f"{path} holds no rasters (.tif, .jp2, .jpg, .png, .vrt and the like). Give the "
            "folder that holds the files themselves: folders inside it are not searched."
        ) from None


def _without_indexes(headers: list[Header]) -> list[Header]:
    """Keep a VRT or the files in the folder that it is made of, whichever is georeferenced."""
    if not any(_suffix(header) == ".vrt" for header in headers):
        return headers
    placed = {Path(h.name).resolve(): h.grid.georeferenced for h in headers if _suffix(h) != ".vrt"}
    dropped: set[Path] = set()
    for header in headers:
        if _suffix(header) == ".vrt":
            sources = {Path(file).resolve() for file in header.files} & placed.keys()
            is_index = sources and all(placed[source] for source in sources)
            dropped |= {Path(header.name).resolve()} if is_index else sources
    return [h for h in headers if Path(h.name).resolve() not in dropped]


def _pass_over(header: Header, is_stray: bool, count: int) -> None:
    if not is_stray:
        raise InputError(
            f"{header.name} has no georeferencing, unlike {count:,} beside it. Move it out of the "
            "folder, or give its CRS with --input-crs if only that is missing."
        )
    say(f"Passing over {header.name}: a picture with no georeferencing, among sheets that have it.")


def _suffix(header: Header) -> str:
    return Path(header.name).suffix.lower()
