"""Imagery as a network sees it: named bands in the order asked for, scaled to 0..255."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from landtrace.errors import InputError
from landtrace.progress import say
from landtrace.scene.bands import ALPHA, choose_bands, name_bands
from landtrace.scene.crs import parse_crs, same_crs
from landtrace.scene.declared import Declared, parse_range
from landtrace.scene.decode import Channels
from landtrace.scene.folder import read_headers
from landtrace.scene.header import Header, read_header
from landtrace.scene.kernels import between
from landtrace.scene.layer import Patch
from landtrace.scene.location import Location, display_name
from landtrace.scene.mosaic import Raster
from landtrace.scene.scaling import find_tone, sample_pixels, spread
from landtrace.scene.sheet import Sheet
from landtrace.scene.tone import Tone

_JPEG_NOISE = 6
_OPAQUE = (255, 65535)
_LENGTH = re.compile(r"c?m|met(re|er)s?|.*(ft|foot|feet)", re.I)

# A folder of training tiles is opened a file at a time.
_say_once = lru_cache(maxsize=4)(say)


class Imagery(Raster):
    """A layer of uint8 with a channel for each of `bands`.

    `file_bands` names all the bands in the file, and `value_range` is what became 0..255.
    """

    def __init__(
        self, name: str, sheets: Sequence[Sheet], bands: Sequence[str], file_bands: Sequence[str]
    ) -> None:
        super().__init__(name, sheets)
        self.bands = tuple(bands)
        self.file_bands = tuple(file_bands)
        tone = sheets[0].channels.tone
        self.value_range = tone.extremes if tone else (0.0, 255.0)

    def _gaps(self, patch: Patch) -> np.ndarray:
        """Black and white too, since they may be a collar that the sheet does not declare."""
        return between(patch.values, 0, _JPEG_NOISE) | between(patch.values, 255 - _JPEG_NOISE)


def open_imagery(
    path: Location,
    declared: Declared | None = None,
    bands: Sequence[str] | None = None,
    accepts_gray: bool = False,
) -> Imagery:
    """Open a file, URL or folder of sheets, with `bands` in that order (None: all its own).

    With `accepts_gray`, a panchromatic band stands in for red, green and blue.
    """
    declared = declared or Declared()
    kinds = _by_kind(_pictures(read_headers(path, declared)))
    names = [_band_names(kind, declared) for kind in kinds]
    bands = bands or [name for name in names[0] if name != ALPHA]
    # A single band among colour sheets is more likely a height model than a photograph.
    accepts_gray = accepts_gray and all("pan" in own for own in names)
    sheets = [
        sheet
        for kind, own in zip(kinds, names, strict=True)
        for sheet in _sheets(kind, own, choose_bands(kind[0].name, own, bands, accepts_gray))
    ]
    if accepts_gray and "pan" not in bands and not declared.bands:
        _check_is_photograph(sheets)
    _note_unused(sheets[0].header, declared)
    scaled = sorted(_scaled(sheets, declared), key=lambda sheet: sheet.header.name)
    return Imagery(display_name(path), scaled, bands, names[0])


def with_shared_range(
    paths: Iterable[Location], declared: Declared, bands: Sequence[str] | None = None
) -> Declared:
    """`declared`, with one value range for all these files, so that tiles are scaled alike."""
    if declared.value_range:
        return declared
    headers = [read_header(path, declared) for path in spread(list(paths), 16)]
    sheets = []
    for kind in _by_kind(header for header in headers if header.dtype != np.uint8)[:1]:
        names = _band_names(kind, declared)
        own = [name for name in names if name != ALPHA]
        used = [name for name in bands or () if name in own] or own
        sheets = _sheets(kind, names, choose_bands(kind[0].name, names, used, False))
    if not sheets:
        return declared
    return replace(declared, shared_tone=find_tone(sample_pixels(sheets), declared))


def _pictures(headers: list[Header]) -> list[Header]:
    """Leave out maps of classes, such as an earlier result saved among the sheets."""
    maps = [header for header in headers if _is_class_map(header)]
    if len(maps) == len(headers):
        raise InputError(
            f"{maps[0].name} has a colour palette, so it is a map of classes, not an image. Give "
            "the imagery; if this is a photograph, convert it with `gdal_translate -expand rgb`."
        )
    for header in maps:
        say(f"Passing over {header.name}: a map of classes with a palette, not an image.")
    return [header for header in headers if not _is_class_map(header)]


def _is_class_map(header: Header) -> bool:
    # BMP and GIF keep grey pictures as a palette that maps each value to itself.
    return any(colour[:3] != (code,) * 3 for code, colour in (header.colormap or {}).items())


def _check_is_photograph(sheets: list[Sheet]) -> None:
    """Refuse heights given in place of an image: one band in a unit of length, or of fractions."""
    header = sheets[0].header
    is_length = bool(_LENGTH.fullmatch(header.units or ""))
    if not is_length and header.dtype.kind == "f":
        values = sample_pixels(sheets, places=4)
        is_length = bool((np.abs(values) > 1.5).sum() > values.size / 100 and (values % 1).any())
    if is_length:
        raise InputError(
            f"{header.name} looks like heights, not an image: it has one band of measurements. "
            "Give heights with --dsm or --ndsm; for a panchromatic image, pass --bands pan."
        )


def _note_unused(header: Header, declared: Declared) -> None:
    """Say so if the file's own georeferencing overrules what the user declared."""
    grid, folder = header.grid, str(Path(header.name).parent)
    if grid.crs is None or grid.resolution is None:
        return
    if declared.crs and not same_crs(grid.crs, parse_crs(declared.crs)):
        _say_once(f"--input-crs is not used for the image in {folder}, which has its own CRS.")
    if declared.pixel_size and abs(declared.pixel_size / grid.resolution - 1) > 0.05:
        _say_once(f"--pixel-size is not used for the image in {folder}, which is georeferenced.")


def _by_kind(headers: Iterable[Header]) -> list[list[Header]]:
    """Files grouped by their type and the tags of their bands, the largest group first."""
    kinds = defaultdict(list)
    for header in headers:
        kinds[header.dtype, header.colours, header.descriptions].append(header)
    return sorted(kinds.values(), key=len, reverse=True)


def _band_names(kind: list[Header], declared: Declared) -> tuple[str, ...]:
    header = kind[0]
    count, last = len(header.colours), header.colours[-1]
    if declared.bands:
        if len(declared.bands) == count - 1 and last == ALPHA and ALPHA not in declared.bands:
            return (*declared.bands, ALPHA)
        if len(declared.bands) != count or set(declared.bands) == {ALPHA}:
            raise InputError(
                f"{header.name} has {count} band{'s' * (count > 1)}, but --bands names "
                f"{','.join(declared.bands)}. Name every band of the file, in order."
            )
        return tuple(declared.bands)
    if last == ALPHA or (count == 4 and last == "undefined"):
        last = ALPHA if count > 1 and _last_is_alpha(kind) else "undefined"
    return name_bands((*header.colours[:-1], last), header.descriptions)


def _last_is_alpha(kind: list[Header]) -> bool:
    """Judge the last band by its values, since GDAL tags any fourth band of bytes as alpha."""
    count, tagged = len(kind[0].colours), kind[0].colours[-1] == ALPHA
    values = sample_pixels([Sheet(header, Channels((count,))) for header in kind], places=4)
    levels, counts = np.unique(values[values != 0], return_counts=True)
    if not len(levels):
        return tagged
    if len(levels) == 1:
        return tagged or levels[0] in _OPAQUE
    # Mostly opaque, whatever its soft edges.
    return tagged and levels[-1] in _OPAQUE and bool(counts[-1] >= counts.sum() / 2)


def _sheets(kind: list[Header], names: Sequence[str], numbers: tuple[int, ...]) -> list[Sheet]:
    alpha = names.index(ALPHA) + 1 if ALPHA in names else None
    return [Sheet(header, Channels(numbers, alpha)) for header in kind]


def _scaled(sheets: list[Sheet], declared: Declared) -> list[Sheet]:
    """The sheets with one value range for all those of a type, so that no seam shows."""

    def tone_of(dtype: np.dtype) -> Tone | None:
        if declared.value_range:
            return Tone((parse_range(declared.value_range),))
        if dtype == np.uint8:
            return None
        alike = [sheet for sheet in sheets if sheet.dtype == dtype]
        return declared.shared_tone or find_tone(sample_pixels(alike), declared)

    tones = {dtype: tone_of(dtype) for dtype in {sheet.dtype for sheet in sheets}}
    scaled = (
        replace(s.channels, tone=tones[s.dtype], inverted=s.header.white_is_zero) for s in sheets
    )
    return [replace(sheet, channels=each) for sheet, each in zip(sheets, scaled, strict=True)]
