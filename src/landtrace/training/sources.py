"""Opening the files of a data set: each image with its labels, earlier date and heights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from landtrace.errors import InputError
from landtrace.scene.aoi import open_aoi
from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights, open_heights
from landtrace.scene.imagery import Imagery, open_imagery
from landtrace.scene.label_rasters import RasterKeys, open_raster_keys
from landtrace.scene.label_vectors import DrawnKeys, open_drawn, read_area
from landtrace.scene.labels import Labels
from landtrace.scene.layer import Layer
from landtrace.scene.pairing import name_of
from landtrace.scene.polygons import Polygons
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared, Raster, batch_files, display_name, open_raster
from landtrace.training.layouts import HEIGHT_ROLES, Tile

L = TypeVar("L", bound=Layer)


@dataclass(frozen=True)
class Request:
    """What the user, a starting model or a benchmark says about how to read the data."""

    task: str
    declared: Declared
    bands: Sequence[str] | None = None
    class_field: str | None = None
    labelled_area: str | Path | None = None
    aoi: object = None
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
    request = replace(request, bands=first.bands)
    images = [first, *(_open_image(tile.image, request) for _, tile in tiles[1:])]
    sheets = [sheet for image in images for sheet in image.footprints()]
    opener = _Opener(request, sheets, are_tiles)
    if request.labelled_area:
        opener.area = read_area(request.labelled_area, sheets, request.declared.crs)
    sources = [
        Source(
            _name(tile, split),
            opener.scene(tile, image),
            opener.labels(tile, image),
            split,
            are_tiles,
        )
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


def _name(tile: Tile, split: str) -> str:
    return Path(display_name(tile.image)).stem or split


@dataclass
class _Opener:
    """Opens partners. One that serves many tiles is opened once."""

    request: Request
    sheets: list[Grid]
    are_tiles: bool
    area: Polygons | None = None
    _shared: dict[tuple[str, str], Layer] = field(default_factory=dict)

    def scene(self, tile: Tile, image: Imagery) -> Scene:
        request, before = self.request, None
        if "before" in tile.partners:
            before = self._find(tile, "before", image, lambda path: _open_image(path, request))[1]
        placing = Declared(request.declared.pixel_size, crs=request.declared.crs)
        files = {
            role: self._find(tile, role, image, lambda path: open_raster(path, placing))[0]
            for role in HEIGHT_ROLES
            if role in tile.partners
        }
        heights = Heights(**files, unit=request.height_unit)
        height = open_heights(heights, image.grid, request.declared)
        return Scene(image, before, height, open_aoi(request.aoi, image.grid))

    def labels(self, tile: Tile, image: Imagery) -> Labels:
        request, path = self.request, tile.partners["label"]
        keys: RasterKeys | DrawnKeys
        if is_vector(path):
            sheets = self.sheets if "label" in tile.shared else image.footprints()
            task, crs = request.task, request.declared.crs
            keys = self._once(
                "label", path, lambda p: open_drawn(p, task, sheets, request.class_field, crs)
            )
            return Labels(keys, self.area)

        def open_keys(path: str | Path) -> RasterKeys:
            return open_raster_keys(path, request.task, request.declared, request.known)

        return Labels(self._find(tile, "label", image, open_keys)[1].over(image.grid), self.area)

    def _find(
        self, tile: Tile, role: str, image: Imagery, open_layer: Callable[[str | Path], L]
    ) -> tuple[str | Path, L]:
        """A tile's partner: by position if both are georeferenced, else by name."""
        path = tile.partners[role]
        if not self.are_tiles or (role in tile.shared and not Path(path).is_dir()):
            return path, self._once(role, path, open_layer)
        named = None if role in tile.shared else open_layer(path)
        if named and not (image.grid.georeferenced and named.grid.georeferenced):
            return path, named
        if named and _cover(named, image.grid) > 0.98:
            return path, named
        folder = Path(path).parent if named else path
        placed = image.grid.georeferenced and (named or batch_files(folder) is None)
        layer = self._once(role, folder, open_layer) if placed else None
        cover = _cover(layer, image.grid) if layer else 0
        if not (layer and cover):
            raise InputError(
                f"{image.name} has no {_WORDS.get(role, role)}: no file in {folder} "
                f"{'overlaps it' if layer else 'has its name'}. Add one, or remove the image."
            )
        if role == "label" and named and _cover(named, image.grid) and cover <= 0.98:
            raise InputError(
                f"{name_of(named)} is {named.grid.width} x {named.grid.height} pixels and covers "
                f"only {cover:.0%} of {image.name}. Give a label of the image's size and place."
            )
        return folder, layer

    def _once(self, role: str, path: str | Path, open_layer: Callable[[str | Path], L]) -> L:
        if (role, str(path)) not in self._shared:
            self._shared[role, str(path)] = open_layer(path)
        return self._shared[role, str(path)]  # type: ignore[return-value]


_WORDS = {"before": "earlier image", "ndsm": "nDSM", "dsm": "DSM", "dtm": "DTM"}


def _cover(layer: Layer, grid: Grid) -> float:
    """About what share of the grid lies on the layer's sheets."""
    raster = cast(Raster, layer.raster if isinstance(layer, RasterKeys) else layer)
    coarse = grid.scaled(max(1, max(grid.shape) // 256))
    covered = np.zeros(coarse.shape, bool)
    for sheet in (raster.sheets[n] for n in raster._index.touching(raster.grid.window_of(grid))):
        covered[coarse.clip(coarse.window_of(sheet.grid)).toslices()] = True
    return float(covered.mean())
