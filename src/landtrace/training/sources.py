"""Opening the files of a data set: each image with its labels, earlier date and heights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import shapely
from affine import Affine
from rasterio.windows import union

from landtrace.errors import InputError
from landtrace.scene.aoi import AoiValue, open_aoi
from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights, open_heights
from landtrace.scene.imagery import Imagery, open_imagery, with_shared_range
from landtrace.scene.label_rasters import RasterKeys, open_raster_keys
from landtrace.scene.label_vectors import DrawnKeys, open_drawn, read_area
from landtrace.scene.labels import Labels
from landtrace.scene.region import Region
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared, raster_files
from landtrace.training.layouts import HEIGHT_ROLES, Tile
from landtrace.training.partners import Partners


@dataclass(frozen=True)
class Request:
    """What the user, a starting model or a benchmark says about how to read the data."""

    task: str
    declared: Declared
    bands: Sequence[str] | None = None
    class_field: str | None = None
    labelled_area: str | Path | None = None
    aoi: AoiValue | None = None
    height_unit: str | float | None = None
    known: tuple[LandClass, ...] = ()


@dataclass(frozen=True, eq=False)
class Source:
    """A tile or a whole scene, with its labels."""

    name: str
    scene: Scene
    labels: Labels
    split: str = "train"
    is_tile: bool = False


def open_sources(splits: dict[str, list[Tile]], request: Request, are_tiles: bool) -> list[Source]:
    """Open every file's header, so that a missing or ill-fitting partner is found at once."""
    tiles = [(split, tile) for split, group in splits.items() for tile in group]
    first = _open_image(tiles[0][1].image, request)
    bands = request.bands or _shared_bands(first, tiles[0][1], request)
    request = replace(request, bands=bands)
    if len(bands) < len(first.bands):
        first = _open_image(tiles[0][1].image, request)
    images = [first, *(_open_image(tile.image, request) for _, tile in tiles[1:])]
    opener = _Opener(request, _for_earlier_date(splits["train"], request), images, are_tiles)
    sources = [
        opener.source(tile, image, split)
        for (split, tile), image in zip(tiles, images, strict=True)
    ]
    with_height = [source.scene.height is not None for source in sources]
    if any(with_height) and not all(with_height):
        raise InputError(
            f"{tiles[with_height.index(False)][1].image} has no heights, unlike other images of "
            "the data set. Give train/ and val/ each an ndsm/ or dsm/ folder, or neither."
        )
    return sources


def _open_image(path: str | Path, request: Request) -> Imagery:
    gray = request.task == "buildings" and request.bands is not None
    return open_imagery(path, request.declared, request.bands, accepts_gray=gray)


def _shared_bands(image: Imagery, tile: Tile, request: Request) -> Sequence[str]:
    """The image's bands, less those that an earlier date lacks."""
    if "before" not in tile.partners.keys() - tile.shared:
        return image.bands
    earlier = _open_image(tile.partners["before"], request).bands
    return [band for band in image.bands if band in earlier] or image.bands


def _for_earlier_date(tiles: list[Tile], request: Request) -> Request:
    """The earlier date is read as `change` will: in the later one's range, if it has its units."""
    given = dict.fromkeys(
        Path(tile.partners["before"]) for tile in tiles if "before" in tile.partners
    )
    files = [file for path in given for file in (raster_files(path) if path.is_dir() else [path])]
    declared, tone = request.declared, request.declared.shared_tone
    declared = replace(
        declared, shared_tone=None, trained_range=tone.extremes if tone else declared.trained_range
    )
    return replace(request, declared=with_shared_range(files, declared, request.bands))


class _Opener:
    """Opens what goes with each image. A file or folder that serves many is opened once."""

    def __init__(
        self, request: Request, earlier: Request, images: list[Imagery], are_tiles: bool
    ) -> None:
        self.request, self.earlier, self.are_tiles = request, earlier, are_tiles
        self.grids = [image.grid for image in images]
        self.partners = Partners(request.declared) if are_tiles else None
        self.sheets = [sheet for image in images for sheet in image.footprints()]
        self.aoi = None
        if request.aoi is not None and self.sheets:
            self.aoi = open_aoi(request.aoi, self._around)
            self.sheets = _clipped(self.sheets, self.aoi) if self.aoi else self.sheets
        self.area = None
        if request.labelled_area:
            self.area = read_area(request.labelled_area, self.sheets, request.declared.crs)
        self._opened: dict[tuple[str, ...], Any] = {}

    @cached_property
    def _around(self) -> Grid:
        """The box around all the images."""
        return self.grids[0].window(union(*map(self.grids[0].window_of, self.grids)))

    def source(self, tile: Tile, image: Imagery, split: str) -> Source:
        """The image with all its partners."""
        request, paths = self.request, tile.partners
        if self.partners:
            paths = {role: self.partners.find(tile, role, image.grid) for role in paths}
        before = height = None
        if "before" in paths:
            before = self._once(
                lambda: _open_image(paths["before"], self.earlier), "before", paths["before"]
            )
        if files := {role: paths[role] for role in HEIGHT_ROLES if role in paths}:
            heights = Heights(**files, unit=request.height_unit)
            serves_all = all(
                role in tile.shared and files[role] == tile.partners[role] for role in files
            )
            over = self._around if serves_all and self.are_tiles else image.grid
            height = self._once(lambda: open_heights(heights, over, request.declared), heights)
        sheets = self.sheets if "label" in tile.shared else image.footprints()
        keys = self._once(lambda: self._keys(paths["label"], sheets), "label", paths["label"])
        if isinstance(keys, RasterKeys):
            keys = keys.over(image.grid, same_size=self.are_tiles)
        scene, name = Scene(image, before, height, self.aoi), Path(image.name).stem
        return Source(name, scene, Labels(keys, self.area), split, self.are_tiles)

    def _keys(self, path: str | Path, sheets: list[Grid]) -> RasterKeys | DrawnKeys:
        request = self.request
        if is_vector(path):
            return open_drawn(path, request.task, sheets, request.class_field, request.declared.crs)
        return open_raster_keys(path, request.task, request.declared, request.known)

    def _once[T](self, open_it: Callable[[], T], *what: object) -> T:
        key = tuple(map(str, what))
        if key not in self._opened:
            self._opened[key] = open_it()
        return self._opened[key]


def _clipped(sheets: list[Grid], aoi: Region) -> list[Grid]:
    """The parts of the sheets in the box around the area of interest."""
    left, bottom, right, top = shapely.total_bounds(aoi.polygons)
    box = Grid(Affine(right - left, 0, left, 0, bottom - top, top), 1, 1, aoi.crs)
    windows = [(sheet, sheet.clip(sheet.window_of(box))) for sheet in sheets]
    return [sheet.window(w) for sheet, w in windows if w.width and w.height] or sheets
