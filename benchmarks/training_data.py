"""Time opening training data: folders of tiles, and one large scene with many footprints.

    python benchmarks/training_data.py [tiles] [scene]

Each row is a fresh process that imports landtrace and calls `open_dataset`. The scene is a VRT
that stretches a small picture, with a footprint in every square of 32 px: 1,048,576 at 32768 px.
"""

import sys
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from harness import Bench, main, row, timed

OPEN = """
import sys, time
from landtrace.training.dataset import open_dataset
dataset = open_dataset(sys.argv[1], sys.argv[2], labels=sys.argv[3] or None)
print(len(dataset.train) + len(dataset.val), f"{time.process_time():.1f}")
"""
WEST, NORTH, METRES, SPACING = 500_000, 5_000_000, 0.3, 32


def measure(name: str, task: str, data: Path, labels: Path | str = "") -> None:
    timing = timed([sys.executable, "-c", OPEN, task, data, labels])
    row(name, *timing.printed.split(), *timing.cells)


def tiles(bench: Bench) -> None:
    for name, task in {"buildings": "buildings", "gid": "landcover", "levir": "change"}.items():
        measure(name, task, bench.data / name)


def scene(bench: Bench) -> None:
    for side in (bench.size, bench.large):
        image, labels = picture(bench.folder, side), footprints(bench.folder, side)
        measure(f"{side} px, {(side // SPACING) ** 2:,} footprints", "buildings", image, labels)


def picture(folder: Path, side: int) -> Path:
    small, path = folder / "grey.tif", folder / f"grey-{side}.vrt"
    place = {"crs": "EPSG:32633", "transform": Affine(METRES, 0, WEST, 0, -METRES, NORTH)}
    with rasterio.open(small, "w", width=8, height=8, count=1, dtype="uint8", **place) as file:
        file.write(np.full((1, 8, 8), 128, "uint8"))
    path.write_text(
        f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}"><SRS>EPSG:32633</SRS>'
        f"<GeoTransform>{WEST}, {METRES}, 0, {NORTH}, 0, -{METRES}</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{small.name}</SourceFilename>'
        '<SrcRect xOff="0" yOff="0" xSize="8" ySize="8"/>'
        f'<DstRect xOff="0" yOff="0" xSize="{side}" ySize="{side}"/>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def footprints(folder: Path, side: int) -> Path:
    path = folder / f"lattice-{side}.gpkg"
    if not path.exists():
        down, across = np.indices([side // SPACING] * 2).reshape(2, -1) * SPACING * METRES
        boxes = shapely.box(
            WEST + across + 1, NORTH - down - 7, WEST + across + 8, NORTH - down - 1
        )
        kind = {"geometry_type": "Polygon", "crs": "EPSG:32633"}
        pyogrio.raw.write(path, shapely.to_wkb(boxes), [], [], **kind)
    return path


if __name__ == "__main__":
    headings = ["Data", "Examples", "CPU seconds", "Seconds", "Peak MB"]
    main(__doc__, {"tiles": tiles, "scene": scene}, headings)
