"""How far height from a DSM alone is from the truth: python benchmarks/height_accuracy.py"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import Resampling

import landtrace


def error_without_dtm(site: Path, scratch: Path) -> np.ndarray:
    """At each pixel, height from the DSM alone less that from DSM minus DTM."""
    return _height(site / "dsm.tif", scratch) - _height(site / "dsm.tif", scratch, site / "dtm.tif")


def error_on_a_slope(ndsm: Path, scratch: Path) -> np.ndarray:
    """The same for an nDSM that is `put_on_a_slope`."""
    truth = put_on_a_slope(ndsm, scratch / "dsm.tif")
    return _height(scratch / "dsm.tif", scratch) - truth


def put_on_a_slope(ndsm: Path, path: Path) -> np.ndarray:
    """Write a DSM at two thirds of the resolution, on a slope of 13% with swells; give its nDSM."""
    with rasterio.open(ndsm) as source:
        shape = source.height * 2 // 3, source.width * 2 // 3
        truth = source.read(1, out_shape=shape, masked=True, resampling=Resampling.average)
        transform = source.transform @ rasterio.Affine.scale(1.5)
        profile = source.profile | {"height": shape[0], "width": shape[1], "transform": transform}
    y, x = np.indices(shape) * transform.a
    ground = 40 + 0.12 * x + 0.05 * y + 4 * np.sin(x / 50) * np.cos(y / 70)
    with rasterio.open(path, "w", **profile) as dsm:
        dsm.write((truth + ground).filled(dsm.nodata), 1)
    return truth


def _height(dsm: Path, scratch: Path, dtm: Path | None = None) -> np.ndarray:
    result = landtrace.height(dsm, scratch / "height.tif", dtm=dtm, overwrite=True, quiet=True)
    with rasterio.open(result.raster) as dataset:
        return dataset.read(1, masked=True)


def _print_row(name: str, errors: list[np.ndarray]) -> None:
    values = np.concatenate([np.ma.compressed(each) for each in errors])
    size = np.abs(values)
    print(f"| {name} | {size.mean():.2f} | {values.mean():+.2f} | {np.percentile(size, 95):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    data = parser.parse_args().data
    print("| Site | Mean absolute error (m) | Bias (m) | 95th percentile (m) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for site in sorted((data / "terrain").iterdir()):
            _print_row(site.name, [error_without_dtm(site, Path(folder))])
        for split in ("train", "val"):
            tiles = sorted((data / "potsdam" / split / "ndsm").glob("*.tif"))
            errors = [error_on_a_slope(tile, Path(folder)) for tile in tiles]
            _print_row(f"potsdam/{split} on a slope", errors)


if __name__ == "__main__":
    main()
