"""Finding a tile's label, earlier date or heights: by position if it can be, else by name."""

from pathlib import Path

import numpy as np

from landtrace.errors import InputError
from landtrace.scene.features import is_vector
from landtrace.scene.grid import Grid
from landtrace.scene.header import Header, read_header
from landtrace.scene.layer import WindowIndex
from landtrace.scene.source import Declared, display_name, raster_files
from landtrace.training.layouts import Tile

_WORDS = {"before": "earlier image", "ndsm": "nDSM", "dsm": "DSM", "dtm": "DTM"}
_WHOLE = 0.98


class Partners:
    """Pairs tiles with files. Each folder's headers are read once at most."""

    def __init__(self, declared: Declared) -> None:
        self._declared = Declared(declared.pixel_size, crs=declared.crs)
        self._folders: dict[Path, tuple[list[Header], WindowIndex]] = {}

    def find(self, tile: Tile, role: str, grid: Grid) -> str | Path:
        """The file that lies over the tile on `grid`, or its folder if several do."""
        path, name = tile.partners[role], display_name(tile.image)
        if is_vector(path) and (grid.georeferenced or role not in tile.shared):
            return path
        if role not in tile.shared:
            named = read_header(path, self._declared) if grid.georeferenced else None
            if not (named and named.grid.georeferenced) or _cover([named], grid) > _WHOLE:
                return path
            return self._by_position(Path(path).parent, name, role, grid, named)
        if Path(path).is_dir():
            return self._by_position(Path(path), name, role, grid)
        if not grid.georeferenced or read_header(path, self._declared).grid.transform.is_identity:
            raise InputError(
                f"{display_name(path)} cannot be paired with many tiles unless all are "
                "georeferenced. Give a folder with one file for each tile, of the same name."
            )
        return path

    def _by_position(
        self, folder: Path, image: str, role: str, grid: Grid, named: Header | None = None
    ) -> str | Path:
        over = self._overlapping(folder, grid) if grid.georeferenced else []
        if not over:
            raise InputError(
                f"{image} has no {_WORDS.get(role, role)}: no file in {folder} "
                f"{'overlaps it' if named else 'has its name or lies over it'}. "
                "Add the missing file of the pair, or remove the image."
            )
        if role == "label" and named and named.grid.overlaps(grid) and _cover(over, grid) <= _WHOLE:
            raise InputError(
                f"{named.name} is of another size or place than its image {image}: it is "
                f"{named.grid.width} x {named.grid.height} pixels and covers "
                f"{_cover([named], grid):.0%} of it. Give a label that covers the image."
            )
        return over[0].name if len(over) == 1 else folder

    def _overlapping(self, folder: Path, grid: Grid) -> list[Header]:
        if folder not in self._folders:
            headers = [read_header(file, self._declared) for file in raster_files(folder)]
            placed = [header for header in headers if header.grid.georeferenced]
            windows = (placed[0].grid.window_of(header.grid) for header in placed)
            self._folders[folder] = placed, WindowIndex(windows)
        placed, index = self._folders[folder]
        near = index.touching(placed[0].grid.window_of(grid)) if placed else []
        return [placed[number] for number in near if placed[number].grid.overlaps(grid)]


def _cover(headers: list[Header], grid: Grid) -> float:
    """About what share of the grid lies under the files."""
    coarse = grid.scaled(max(1, max(grid.shape) // 256))
    covered = np.zeros(coarse.shape, bool)
    for header in headers:
        covered[coarse.clip(coarse.window_of(header.grid)).toslices()] = True
    return float(covered.mean())
