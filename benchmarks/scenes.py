"""Makes the speed scripts' scenes and models. They make what is missing themselves, untimed.

    python benchmarks/scenes.py [usual] [awkward] [models] [large]

A scene is a mosaic of real training tiles in a seeded order, so it is dense with buildings and
has no empty ground. Land cover and heights come from Potsdam's tiles.
"""

import shutil
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from harness import Bench, main, timed
from rasterio.windows import Window

from landtrace.model.folder import open_model

CELL = 512
POTSDAM_M = 0.5
JPEG = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 85}
FLOATS = {"compress": "deflate", "predictor": 3, "zlevel": 1, "nodata": -9999}
_MOST_TILES = 256

Cell = Callable[[int, int], np.ndarray]


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Make a file or a folder unless it is there. An interrupted one never has the final name."""
    if not path.exists():
        partial = path.with_name(f"partial-{path.name}")
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(path)
    return path


def mosaic(path: Path, side: int, metres: float, cell: Cell, **profile: object) -> Path:
    """A tiled GeoTIFF in UTM of `cell(row, column)`, each (bands, CELL, CELL)."""

    def write(partial: Path) -> None:
        first = cell(0, 0)
        usual = {"crs": "EPSG:32633", "transform": Affine(metres, 0, 500_000, 0, -metres, 5e6)}
        layout = {"tiled": True, "blockxsize": CELL, "blockysize": CELL, "bigtiff": "if_safer"}
        shape = {"width": side, "height": side, "count": len(first), "dtype": first.dtype}
        settings = usual | layout | shape | profile
        with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(partial, "w", **settings) as file:
            for top, left in np.ndindex(*[-(-side // CELL)] * 2):
                values = cell(top, left)[:, : side - top * CELL, : side - left * CELL]
                place = Window(left * CELL, top * CELL, values.shape[2], values.shape[1])
                file.write(values, window=place)

    return cached(path, write)


def _number(row: int, column: int, count: int, seed: int = 0) -> int:
    return int(np.random.default_rng([row, column, seed]).integers(count))


@cache
def _tiles(folder: Path) -> list[np.ndarray]:
    files = sorted(folder.glob("*.*"))
    if not files:
        raise RuntimeError(f"There are no tiles in {folder}. Give the data's folder with --data.")
    tiles = []
    for file in files[:: -(-len(files) // _MOST_TILES)]:
        with warnings.catch_warnings(action="ignore"), rasterio.open(file) as dataset:
            values = dataset.read()[:, :CELL, :CELL]
        short = [(0, CELL - length) for length in values.shape[1:]]
        tiles.append(np.pad(values, [(0, 0), *short], "reflect"))
    return tiles


def _cells(folder: Path) -> Cell:
    return lambda row, column: _tiles(folder)[_number(row, column, len(_tiles(folder)))]


def _town_cells(bench: Bench) -> Cell:
    return _cells(bench.data / "buildings" / "train" / "image")


def resolution(bench: Bench) -> float:
    """That of the building model."""
    return open_model(bench.model).card.pixel_size_m or 0.3


def town(bench: Bench, side: int) -> Path:
    """RGB in JPEG at the building model's resolution."""
    path = bench.folder / f"town-{side}-{resolution(bench):g}m.tif"
    return mosaic(path, side, resolution(bench), _town_cells(bench), **JPEG)


def later_town(bench: Bench, side: int) -> Path:
    """`town` in duller light, placed a metre off, and with one cell in twenty rebuilt."""
    earlier, metres = _town_cells(bench), resolution(bench)

    def cell(row: int, column: int) -> np.ndarray:
        rebuilt = _number(row, column, 20, seed=1) == 0
        return (earlier(row + 999 * rebuilt, column) * np.float32(0.85) + 12).astype(np.uint8)

    transform = Affine(metres, 0, 500_000.9, 0, -metres, 5e6 - 0.6)
    path = bench.folder / f"later-{side}-{metres:g}m.tif"
    return mosaic(path, side, metres, cell, transform=transform, **JPEG)


def fine_town(bench: Bench, side: int) -> Path:
    """A drone's 5 cm."""
    cells, zoom = _town_cells(bench), 6

    def cell(row: int, column: int) -> np.ndarray:
        shift = np.float32([[zoom, 0, -(column % zoom) * CELL], [0, zoom, -(row % zoom) * CELL]])
        bands = cells(row // zoom, column // zoom)
        return np.stack([cv2.warpAffine(band, shift, (CELL, CELL)) for band in bands])

    return mosaic(bench.folder / f"5cm-{side}.tif", side, 0.05, cell, **JPEG)


def deep_town(bench: Bench, side: int) -> Path:
    """12 bits in 16, in LZW."""
    cells = _town_cells(bench)
    profile = {"compress": "lzw", "predictor": 2, "photometric": "rgb"}
    path = bench.folder / f"16bit-{side}.tif"
    return mosaic(path, side, 0.3, lambda *at: cells(*at).astype(np.uint16) * 16, **profile)


def town_in_degrees(bench: Bench, side: int) -> Path:
    """At 48 degrees north, where its pixels are 0.2 by 0.3 m."""
    place = {"crs": "EPSG:4326", "transform": Affine(2.7e-6, 0, 15, 0, -2.7e-6, 48)}
    path = bench.folder / f"degrees-{side}.tif"
    return mosaic(path, side, 0.3, _town_cells(bench), **place, **JPEG)


def slum(bench: Bench, side: int) -> Path:
    """Kampala's wall-to-wall sheets at half their size, which is 0.3 m."""
    sheets = _cells(bench.data / "towns" / "kampala" / "sheets")

    def cell(row: int, column: int) -> np.ndarray:
        four = [[sheets(2 * row + r, 2 * column + c) for c in (0, 1)] for r in (0, 1)]
        halved = [cv2.resize(band, (CELL, CELL)) for band in np.block(four)]
        return np.stack(halved[:3])

    return mosaic(bench.folder / f"slum-{side}.tif", side, 0.3, cell, **JPEG)


def plain_tiles(bench: Bench, count: int) -> Path:
    """A folder of 256 px JPEGs with no georeferencing."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for number in range(count):
            tile = _town_cells(bench)(number, 0)[::-1, :256, :256].transpose(1, 2, 0)
            cv2.imwrite(str(folder / f"{number:05}.jpg"), tile)

    return cached(bench.folder / f"tiles-{count}", write)


def tile_count(bench: Bench) -> int:
    """2,000 at the usual size."""
    return max(2, 2000 * bench.size**2 // 10240**2)


def potsdam(bench: Bench, side: int) -> Path:
    """Near infrared, red and green at 0.5 m."""
    cells = _cells(bench.data / "potsdam" / "train" / "image")
    return mosaic(bench.folder / f"potsdam-{side}.tif", side, POTSDAM_M, cells, **JPEG)


def potsdam_heights(bench: Bench, side: int, absolute: bool) -> Path:
    """The heights of `potsdam`: above ground, or as a DSM on rolling hills."""
    cells = _cells(bench.data / "potsdam" / "train" / "ndsm")

    def cell(row: int, column: int) -> np.ndarray:
        above = np.maximum(cells(row, column), 0)
        y, x = (np.arange(CELL, dtype=np.float32) + CELL * at for at in (row, column))
        hills = 80 + 25 * np.sin(x / 700)[None] * np.cos(y / 900)[:, None]
        return np.round(above + hills, 2) if absolute else above

    path = bench.folder / f"{'dsm' if absolute else 'ndsm'}-{side}.tif"
    return mosaic(path, side, POTSDAM_M, cell, **FLOATS)


def product(bench: Bench, name: str, *arguments: object) -> Path:
    """The output of a landtrace command, as an input of another."""
    return cached(bench.folder / name, lambda path: timed(bench.job(*arguments, to=path)))


def mapped(bench: Bench, side: int, suffix: str) -> Path:
    """The buildings of `town`, as a raster or a layer."""
    name = f"mapped-{side}-{open_model(bench.model).fingerprint[:8]}{suffix}"
    return product(bench, name, "buildings", town(bench, side), "--model", bench.model)


def landcover_model(bench: Bench, height: bool) -> Path:
    """`compact`, trained on Potsdam, so that its maps and its INT8 check are real ones."""

    def link(folder: Path) -> None:
        for split in ("train", "val"):
            (folder / split).mkdir(parents=True)
            for kind in ("image", "label", "ndsm")[: 2 + height]:
                (folder / split / kind).symlink_to(bench.data.resolve() / "potsdam" / split / kind)

    name = "with-height" if height else "image-only"
    data = cached(bench.folder / f"potsdam-{name}", link)
    training = "train", "landcover", data
    trial = bench.size < 2048  # of the script, which need not be slow
    fitting = ["--steps", 2, "--numerics", "float"] if trial else ["--minutes", 6]
    return product(bench, f"landcover-{name}-{fitting[1]}", *training, *fitting)


def landcover_job(bench: Bench, side: int, height: str | None) -> list[object]:
    """The arguments of `landcover` with no heights, an "ndsm" or a "dsm"."""
    heights = [f"--{height}", potsdam_heights(bench, side, height == "dsm")] if height else []
    model = landcover_model(bench, bool(height))
    return ["landcover", potsdam(bench, side), "--model", model, *heights]


def _sized(bench: Bench, side: int) -> None:
    for make in (town, later_town, potsdam):
        make(bench, side)
    potsdam_heights(bench, side, absolute=True)


def _awkward(bench: Bench) -> None:
    for make in (fine_town, deep_town, town_in_degrees, slum):
        make(bench, bench.size)
    plain_tiles(bench, tile_count(bench))
    potsdam_heights(bench, bench.size, absolute=False)


def _models(bench: Bench) -> None:
    import random_models

    for height in (False, True):
        landcover_model(bench, height)
    random_models.peer_unet(bench)
    for architecture in random_models.PAPERS:
        random_models.paper_model(bench, architecture)


if __name__ == "__main__":
    parts = {
        "usual": lambda bench: _sized(bench, bench.size),
        "awkward": _awkward,
        "models": _models,
        "large": lambda bench: _sized(bench, bench.large),
    }
    main(__doc__, parts)
