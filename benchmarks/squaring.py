"""Square perfect masks of true footprints with landtrace and with geoai's `regularize`.

    pip install -e '.[bench]'
    python benchmarks/squaring.py ../shared/data/towns

geoai's `regularize` hands its work to the buildingregulariser package. That is called here with
geoai's defaults, which spares installing the rest of geoai. Both tools get the same mask and one
thread. landtrace's time includes tracing the mask; geoai is given polygons that are already traced.
"""

import argparse
import math
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from buildingregulariser import regularize_geodataframe
from rasterio.crs import CRS

from landtrace.scene.features import concatenate, polygon_parts, read_features, repair
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Patch
from landtrace.scene.resample import resample
from landtrace.vector.buildings import trace_buildings
from landtrace.vector.matching import overlaps


@dataclass(frozen=True)
class Mask:
    """Polygons as a layer of 0 and 255, drawn as it is read, with an edge channel if asked."""

    polygons: np.ndarray
    grid: Grid
    edges: bool = False

    def footprints(self):
        return [self.grid]

    def read(self, grid):
        near = self.polygons[shapely.intersects(self.polygons, shapely.box(*grid.bounds))]
        shapes = [near, shapely.buffer(shapely.boundary(near), 0.6)] if self.edges else [near]
        values = np.dstack([draw(each, grid) for each in shapes])
        return Patch(values, np.ones(grid.shape, bool))


@dataclass(frozen=True)
class Drawn:
    """A mask that is already in memory."""

    values: np.ndarray
    grid: Grid

    def footprints(self):
        return [self.grid]

    def read(self, grid):
        def window(part):
            values = self.values[part.toslices()]
            return Patch(values[..., None], np.ones(values.shape, bool))

        return resample(window, self.grid, grid)


def draw(polygons, grid):
    mask = np.zeros(grid.shape, np.uint8)
    if len(polygons):
        rasterio.features.rasterize(polygons, out=mask, transform=grid.transform, default_value=255)
    return mask


def grid_around(polygons, crs, pixel_size):
    west, south, east, north = shapely.total_bounds(polygons) + np.array([-3, -3, 3, 3])
    size = math.ceil((east - west) / pixel_size), math.ceil((north - south) / pixel_size)
    return Grid(Affine(pixel_size, 0, west, 0, -pixel_size, north), *size, crs)


def true_footprints(town):
    """A town's footprints in its UTM zone."""
    features = read_features(town / "footprints.geojson")
    degrees = features.to_crs(CRS.from_epsg(4326)).geometries
    longitude, latitude = shapely.get_coordinates(degrees)[0]
    crs = CRS.from_epsg(32601 + 100 * int(latitude < 0) + int((longitude + 180) // 6))
    return polygon_parts(repair(features.to_crs(crs).geometries))[0], crs


def staircases(mask, grid):
    """What geoai traces from a mask."""
    shapes = rasterio.features.shapes(mask, mask > 0, transform=grid.transform)
    return np.array([shapely.geometry.shape(shape) for shape, _ in shapes])


def with_geoai(polygons, crs):
    frame = geopandas.GeoDataFrame(geometry=polygons, crs=crs.to_wkt())
    with warnings.catch_warnings(action="ignore"):
        return regularize_geodataframe(frame, num_cores=1).geometry.to_numpy()


def with_landtrace(layer):
    return concatenate(list(trace_buildings(layer, min_area=0))).geometries


def best_ious(truth, found):
    a, b, common = overlaps(truth, found)
    best = np.zeros(len(truth))
    np.maximum.at(best, a, common / (shapely.area(truth[a]) + shapely.area(found[b]) - common))
    return best


def print_accuracy(town, pixel_size):
    truth, crs = true_footprints(town)
    grid = grid_around(truth, crs, pixel_size)
    traced = staircases(draw(truth, grid), grid)
    building, blob, common = overlaps(truth, traced)
    inside = common > shapely.area(truth[building]) / 2
    building, blob = building[inside], blob[inside]
    alone = building[np.bincount(blob)[blob] == 1]
    results = {
        "geoai": with_geoai(traced, crs),
        "landtrace": with_landtrace(Mask(truth, grid)),
        "landtrace, with edges": with_landtrace(Mask(truth, grid, edges=True)),
    }
    for name, found in results.items():
        invalid = np.count_nonzero(~shapely.is_valid(found))
        found = polygon_parts(repair(found))[0]
        iou = best_ious(truth, found)
        a, b, common = overlaps(found, found)
        corners = np.median(shapely.get_num_points(shapely.get_exterior_ring(found)) - 1)
        print(
            f"| {town.name} ({len(alone)} of {len(truth)} detached) | {name} "
            f"| {iou[alone].mean():.3f} | {iou.mean():.3f} | {corners:.0f} "
            f"| {np.count_nonzero((a < b) & (common > 1e-6))} | {invalid} |",
            flush=True,
        )


def packed(polygons, width=1000.0, gap=2.0):
    """The polygons laid out in rows, none touching."""
    bounds = shapely.bounds(polygons)
    sizes = bounds[:, 2:] - bounds[:, :2] + gap
    moved, x, y, row_height = [], 0.0, 0.0, 0.0
    for index in np.argsort(-sizes[:, 1]):
        if x + sizes[index, 0] > width:
            x, y, row_height = 0.0, y + row_height, 0.0
        shift = np.array([500_000 + x, 5_000_000 + y]) - bounds[index, :2]
        moved.append(shapely.affinity.translate(polygons[index], *shift))
        x, row_height = x + sizes[index, 0], max(row_height, sizes[index, 1])
    return np.array(moved)


def print_speed(towns, pixel_size, count):
    """All the towns' footprints on one sheet, which both tools square until `count` are done."""
    truth, crs = (
        packed(np.concatenate([true_footprints(t)[0] for t in towns])),
        CRS.from_epsg(32633),
    )
    grid = grid_around(truth, crs, pixel_size)
    mask = draw(truth, grid)
    traced = staircases(mask, grid)
    repeats = math.ceil(count / len(truth))
    seconds = np.zeros(2)
    for _ in range(repeats):
        start = time.process_time()
        with_geoai(traced, crs)
        middle = time.process_time()
        with_landtrace(Drawn(mask, grid))
        seconds += middle - start, time.process_time() - middle
    print(
        f"\n{repeats * len(truth):,} buildings, CPU time: geoai {seconds[0]:.1f} s, "
        f"landtrace {seconds[1]:.1f} s, {seconds[0] / seconds[1]:.1f}x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("towns", type=Path, help="a folder of TOWN/footprints.geojson")
    parser.add_argument("--pixel-size", type=float, default=0.3)
    parser.add_argument("--buildings", type=int, default=100_000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    towns = sorted(path.parent for path in arguments.towns.glob("*/footprints.geojson"))
    print("| Town | Tool | IoU, detached | IoU, all | Corners | Overlapping pairs | Invalid |")
    print("|---|---|---|---|---|---|---|")
    for town in towns:
        print_accuracy(town, arguments.pixel_size)
    print_speed(towns, arguments.pixel_size, arguments.buildings)


if __name__ == "__main__":
    main()
