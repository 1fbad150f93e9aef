"""Time reading a scene at the model's resolution, in many encodings, beside decoding alone.

    python benchmarks/reading.py [--side 6144] [CASE ...]

Times are CPU seconds on one thread. "Decoding" reads each pixel once with rasterio. "Reading"
opens the scene and reads it at 0.3 m in 2176 px windows that overlap by 128, as prediction does.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from landtrace.scene.imagery import open_imagery
from landtrace.scene.scene import Scene
from landtrace.scene.source import release_files

TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512}
JPEG = {**TILED, "compress": "jpeg", "photometric": "ycbcr"}
DEGREES = {"crs": "EPSG:4326", "transform": Affine(2.7e-6, 0, 15, 0, -2.7e-6, 48)}


def utm(size: float) -> Affine:
    return Affine(size, 0, 5e5, 0, -size, 5e6)


CASES = {
    "jpeg": JPEG,
    "jpeg-nodata": {**JPEG, "nodata": 0},
    "15cm": {**JPEG, "transform": utm(0.15)},
    "10cm": {**JPEG, "transform": utm(0.1)},
    "5cm": {**JPEG, "transform": utm(0.05)},
    "25cm": {**JPEG, "transform": utm(0.25)},
    "50cm": {**JPEG, "transform": utm(0.5)},
    "degrees": {**JPEG, **DEGREES},
    "south-up": {**JPEG, "transform": Affine(0.3, 0, 5e5, 0, 0.3, 5e6)},
    "16-bit": {**TILED, "dtype": "uint16", "compress": "deflate", "zlevel": 1, "predictor": 2},
    "float": {**TILED, "dtype": "float32"},
    "striped": {"compress": "deflate", "zlevel": 1},
    "uncompressed": {},
    "jpeg2000": {"driver": "JP2OpenJPEG"},
    "sheets": {**JPEG, "blockxsize": 256, "blockysize": 256},
}


def picture(side: int) -> np.ndarray:
    """Noise at several scales, which compresses about as aerial photographs do."""
    random = np.random.default_rng(0)
    octaves = [random.normal(0, 22, (1024 // cell, 1024 // cell, 3)) for cell in (4, 16, 64)]
    tile = 120 + sum(cv2.resize(octave, (1024, 1024)) for octave in octaves)
    tile = (tile + random.normal(0, 6, (1024, 1024, 1))).clip(1, 255).astype(np.uint8)
    return np.tile(tile.transpose(2, 0, 1), (1, side // 1024 + 1, side // 1024 + 1))[
        :, :side, :side
    ]


def write(folder: Path, case: str, values: np.ndarray) -> list[Path]:
    profile = {"driver": "GTiff", "dtype": "uint8", "crs": "EPSG:32633", **CASES[case]}
    transform = profile.pop("transform", utm(0.3))
    values = values.astype(profile["dtype"]) * (8 if case == "16-bit" else 1)
    side = 256 if case == "sheets" else values.shape[1]
    for row in range(0, values.shape[1], side):
        for column in range(0, values.shape[2], side):
            part = values[:, row : row + side, column : column + side]
            place = {"transform": transform @ Affine.translation(column, row), "count": 3}
            place.update(height=part.shape[1], width=part.shape[2])
            path = folder / f"{row}_{column}.{'jp2' if case == 'jpeg2000' else 'tif'}"
            with rasterio.open(path, "w", **profile, **place) as dataset:
                dataset.write(part)
    return sorted(folder.iterdir())


def decode(files: list[Path]) -> None:
    for file in files:
        with rasterio.open(file) as dataset:
            rows = max(512, dataset.block_shapes[0][0])
            for row in range(0, dataset.height, rows):
                dataset.read(window=Window(0, row, dataset.width, rows))


def read(folder: Path) -> None:
    scene = Scene(open_imagery(folder))
    grid = scene.working_grid(0.3)
    for block in scene.blocks(grid, 2048):
        scene.read(grid.window(grid.clip(Window(block.col_off, block.row_off, 2176, 2176))))
    release_files()


def seconds(function, argument) -> float:
    def once() -> float:
        start = time.process_time()
        function(argument)
        return time.process_time() - start

    return min(once(), once())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--side", type=int, default=6144)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    values = picture(arguments.side)
    print("| Case | Decoding (s) | Reading (s) | Ratio |\n|---|---|---|---|")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            files = write(Path(folder), case, values)
            ours, bare = seconds(read, Path(folder)), seconds(decode, files)
            print(f"| {case} | {bare:.2f} | {ours:.2f} | {ours / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
