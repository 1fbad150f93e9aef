"""Save one picture in many ways, and compare the buildings that are found in each.

    python benchmarks/same_picture.py ../shared/data/towns/banepa/sheets

The picture is up to 1024 px of the scene at 0.3 m. Warped copies are resampled by GDAL (cubic).
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, calculate_default_transform, reproject
from rasterio.windows import Window

import landtrace
from landtrace.scene.grid import Grid
from landtrace.scene.imagery import open_imagery
from landtrace.scene.source import open_raster

# What the air adds to red, green and blue, and the counts of white. These are made up.
SENSORS = {
    "raw counts": ((130, 260, 240), (800, 950, 600)),
    "raw counts in haze": ((300, 420, 520), (900, 850, 750)),
    "reflectance": ((150, 250, 200), (4000, 3700, 3300)),
}


def warped(values: np.ndarray, grid: Grid, target: Grid) -> np.ndarray:
    result = np.zeros((3, *target.shape), np.uint8)
    places = {"src_transform": grid.transform, "src_crs": grid.crs}
    places |= {"dst_transform": target.transform, "dst_crs": target.crs}
    reproject(values, result, resampling=Resampling.cubic, **places)
    return result


def copies(values: np.ndarray, grid: Grid) -> Iterator[tuple[str, np.ndarray, Grid, dict]]:
    yield "8 bits", values, grid, {}
    for bits in (11, 12, 16):
        yield f"{bits} bits", np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16), grid, {}
    noise = np.random.default_rng(0).integers(0, 16, values.shape, np.uint16)
    yield "12 bits, all used", values * np.uint16(16) + noise, grid, {}
    light = (values.T / 255) ** 2.2
    for name, (haze, gain) in SENSORS.items():
        yield name, (haze + light * gain + noise.T / 4).astype(np.uint16).T, grid, {}
    yield "float", values / np.float32(255), grid, {}
    lossless = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    yield "JPEG 2000, lossless", values, grid, lossless
    yield "JPEG 2000, to a quarter", values, grid, {"driver": "JP2OpenJPEG"}
    flipped = grid.transform @ Affine(1, 0, 0, 0, -1, grid.height)
    yield "south-up", values[:, ::-1], replace(grid, transform=flipped), {}
    cropped = grid.window(Window(5, 5, grid.width - 5, grid.height - 5))
    yield "cropped by 5 px", values[:, 5:, 5:], cropped, {}
    for name, code in (("degrees", 4326), ("Web Mercator", 3857)):
        crs = CRS.from_epsg(code)
        place = calculate_default_transform(grid.crs, crs, grid.width, grid.height, *grid.bounds)
        target = Grid(*place, crs)
        yield f"warped to {name}", warped(values, grid, target), target, {"nodata": 0}
    turned = grid.transform @ Affine.rotation(30, (grid.width / 2, grid.height / 2))
    askew = replace(grid, transform=turned).padded(grid.width // 5)
    yield "warped by 30 degrees", warped(values, grid, askew), askew, {"nodata": 0}
    for metres in (0.1, 0.15, 0.25):
        target = grid.scaled(metres / 0.3)
        yield f"warped to {metres} m", warped(values, grid, target), target, {}


def picture(path: Path) -> tuple[np.ndarray, Grid]:
    """The ground around the first sheet, placed in UTM at 48 degrees north."""
    image = open_imagery(path, bands=("red", "green", "blue"), accepts_gray=True)
    grid = image.grid.at_resolution(0.3)
    first = grid.window_of(image.footprints()[0])
    part = grid.window(grid.clip(Window(first.col_off - 512, first.row_off - 512, 1024, 1024)))
    utm = Grid(
        Affine(0.3, 0, 5.6e5, 0, -0.3, 5.32e6), part.width, part.height, CRS.from_epsg(32633)
    )
    return image.read(part).values.transpose(2, 0, 1).clip(1), utm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    values, grid = picture(parser.parse_args().image)
    reference = None
    print("| Saved as | IoU with the 8-bit result |\n|---|---|")
    for name, pixels, place, options in copies(values, grid):
        with tempfile.TemporaryDirectory() as folder:
            profile = {"driver": "GTiff", "count": 3, "dtype": pixels.dtype, **options}
            profile |= {"crs": place.crs, "transform": place.transform}
            with rasterio.open(
                f"{folder}/in", "w", width=place.width, height=place.height, **profile
            ) as file:
                file.write(pixels)
            landtrace.buildings(f"{folder}/in", f"{folder}/out.tif", quiet=True)
            found = open_raster(f"{folder}/out.tif", nearest=True).read(grid).values == 1
        reference = found if reference is None else reference
        print(
            f"| {name} | {(found & reference).sum() / (found | reference).sum():.3f} |", flush=True
        )


if __name__ == "__main__":
    main()
