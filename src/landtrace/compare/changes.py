"""The changes of a whole scene, judged block by block and kept as a layer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import cv2
import numpy as np
from rasterio.windows import Window

import landtrace
from landtrace.compare import dates
from landtrace.compare.dates import Change, Code, Date, Evidence
from landtrace.compare.heights import height_change
from landtrace.compare.hidden import cloud_detail
from landtrace.predict.run import Prediction
from landtrace.predict.store import BlockLayer, store
from landtrace.predict.work import Work
from landtrace.scene.grid import Grid
from landtrace.scene.kernels import widen
from landtrace.scene.layer import Layer, Patch, digest, occupied
from landtrace.scene.resample import resample
from landtrace.scene.scaling import spread

if TYPE_CHECKING:
    from landtrace.scene.features import Features

BLOCK = 1024
# Pixels seen around a block. A larger building on a border is judged by what each block sees of it.
HALO = 64

# The channels of the layer. The first two are what the tracer of buildings reads.
_STRENGTH, _WALL, _CODE, _CONFIDENCE, _RISE = range(5)
# A change in height is kept in two bytes, as centimetres above this; 0 is unknown.
_NO_RISE = 2**15


@dataclass(frozen=True)
class Changes:
    """The changed places. Blocks with none hold nothing."""

    layer: BlockLayer

    def codes(self, grid: Grid) -> np.ndarray:
        """The `Code` of each pixel of any grid, as (rows, columns, 1)."""
        strength = self.layer.channel(_STRENGTH)
        if strength.read_window(self.layer.grid.window_of(grid)).values.max() == 0:
            return np.zeros((*grid.shape, 1), np.uint8)
        inside = strength.read(grid).values > 127
        read = self.layer.channel(_CODE).read_window
        return resample(read, self.layer.grid, grid, nearest=True).values * inside

    def trace(self, min_area: float, square: bool, work: Work) -> Iterator[Features]:
        """A polygon for each change, with its id, status, area, confidence and change in height."""
        from landtrace.vector.buildings import trace_buildings

        batches = trace_buildings(self.layer, min_area=min_area, square=square, map=work.map)
        return map(self._described, batches)

    def _described(self, batch: Features) -> Features:
        import pyarrow as pa

        values = self._inside(batch.geometries)
        fields = {
            "id": batch.table["id"],
            "status": pa.array([Code(code).name.lower() for code in values[:, _CODE]], pa.string()),
            "area_m2": batch.table["area_m2"],
            "confidence": (values[:, _CONFIDENCE] / 255).round(3),
        }
        if self.layer.count > _RISE:
            rise = values[:, _RISE] * 256 + values[:, _RISE + 1]
            fields["height_change_m"] = pa.array((rise - _NO_RISE) / 100, mask=rise == 0)
        return replace(batch, table=pa.table(fields))

    def _inside(self, polygons: np.ndarray) -> np.ndarray:
        """The layer's values at the changed pixel that is nearest to a point in each polygon."""
        import shapely

        grid, reach = self.layer.grid, 4
        points = shapely.get_coordinates(shapely.point_on_surface(polygons))
        pixels = np.floor(grid.to_pixels(points, grid.crs)).astype(int)
        steps = np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach
        steps = steps[np.argsort(np.hypot(*steps.T), kind="stable")]
        found = np.zeros((len(pixels), self.layer.count), int)
        for corner in np.unique(pixels // BLOCK, axis=0):
            rows = np.flatnonzero((pixels // BLOCK == corner).all(axis=1))
            low = pixels[rows].min(axis=0) - reach
            size = pixels[rows].max(axis=0) + reach + 1 - low
            values = self.layer.read(grid.window(Window(*low.tolist(), *size.tolist()))).values
            near = pixels[rows, None] - low + steps
            near = values[near[..., 1], near[..., 0]]
            found[rows] = near[np.arange(len(rows)), (near[..., _STRENGTH] > 127).argmax(axis=1)]
        found[:, _CODE] = np.maximum(found[:, _CODE], Code.CHANGED)
        return found


@dataclass(frozen=True)
class Observation:
    """One date: its brightness, and perhaps its building probabilities and a report's picture."""

    gray: Layer
    buildings: Layer | None
    preview: Layer | None

    @classmethod
    def of(cls, prediction: Prediction, name: str, buildings: Layer | None) -> Observation:
        """The date that was the input of this name."""
        return cls(prediction.grays[name], buildings, prediction.previews.get(name))

    def read(self, grid: Grid) -> tuple[Date, np.ndarray]:
        """The date on a grid, and where its probabilities are valid."""
        found = self.buildings.read(grid) if self.buildings else Patch.empty(grid.shape, 2, "u1")
        building, edge = cv2.split(found.values)
        date = Date(
            building, edge, lambda: self.gray.read(grid).values[..., 0], lambda: self._smooth
        )
        return date, found.valid

    @cached_property
    def _smooth(self) -> float:
        return cloud_detail(self.gray, self.gray)


@dataclass(frozen=True)
class Judge:
    """Compares two dates: by a trained model's `changed` if given, else by their buildings."""

    before: Observation
    after: Observation
    changed: Layer | None
    surfaces: tuple[Layer, Layer] | None
    threshold: float
    min_area: float

    def run(self, over: Layer, work: Work) -> Changes:
        """Judge every block that a layer of probabilities holds, on its grid. It resumes."""
        layers = self.before.buildings, self.after.buildings, self.changed, *(self.surfaces or ())
        fingerprints = [layer and layer.fingerprint for layer in layers]
        key = digest(landtrace.__version__, fingerprints, self.threshold, self.min_area)
        windows, judge = occupied(over, over.grid, BLOCK), partial(self._block, over.grid)
        return Changes(store(work, key, over.grid, windows, judge, self._channels, "Comparing"))

    def height_bias(self, over: Layer) -> float | None:
        """The usual metres by which the later survey lies higher, from a few places with roofs."""
        if self.surfaces is None:
            return None
        windows = spread(occupied(over, over.grid, 256), 16)
        found = (self._evidence(over.grid.window(each)) for each in windows)
        biases = [
            (bias, _standing(it.before, it.after).any())
            for it, _, bias in found
            if np.isfinite(bias)
        ]
        usual = [bias for bias, roofed in biases if roofed] or [bias for bias, _ in biases]
        return round(float(np.median(usual)), 2) + 0.0 if usual else None

    @property
    def _channels(self) -> int:
        return _RISE + 2 * (self.surfaces is not None)

    def _evidence(self, grid: Grid) -> tuple[Evidence, np.ndarray | None, float]:
        """What is known on a grid, a trained model's probabilities, and the bias of the heights."""
        (before, seen_before), (after, seen_after) = self.before.read(grid), self.after.read(grid)
        seen, changed, rise, bias = seen_before & seen_after, None, None, float("nan")
        if self.changed is not None:
            values, seen = self.changed.read(grid)
            changed = values[..., 0]
        if self.surfaces is not None:
            roofed = widen(np.maximum(before.building, after.building) > 64, 2)
            earlier, later = (surface.read(grid) for surface in self.surfaces)
            rise, bias = height_change(earlier, later, roofed, _standing(before, after))
        cell_m = max((each.grid.resolution or 0 for each in self.surfaces or ()), default=0)
        return Evidence(before, after, seen, grid.resolution or 1.0, rise, cell_m), changed, bias

    def _block(self, grid: Grid, window: Window) -> Patch:
        evidence, changed, _ = self._evidence(grid.window(window).padded(HALO))
        if changed is None:
            found = dates.changes_of_buildings(evidence, self.threshold, self.min_area)
        else:
            found = dates.changes_of_ground(evidence, changed, self.threshold, self.min_area)
            if self.after.buildings:  # In other imagery, what is smooth and bright may be sought.
                found = dates.in_sight(found, evidence)
        found += dates.changes_of_height(evidence, found, self.min_area)
        planes = np.zeros((self._channels, *evidence.seen.shape), np.uint8)
        for change in found:
            _paint(planes[:, *change.region.box], change, evidence.rise)
        planes = planes[:, HALO:-HALO, HALO:-HALO]
        return Patch(np.moveaxis(planes, 0, -1), np.full(planes.shape[1:], bool(found)))


def _standing(before: Date, after: Date) -> np.ndarray:
    """Where both dates have a roof."""
    return np.minimum(before.building, after.building) > 127


def _paint(planes: np.ndarray, change: Change, rise: np.ndarray | None) -> None:
    """Draw a change into the planes of its box, with a rim that places its outline finely."""
    mask, strength = change.region.mask, change.strength[change.region.box]
    around, taken = widen(mask, 1), planes[_STRENGTH] > 127
    if (touched := around & taken).any():
        planes[_WALL][touched | (widen(touched, 1) & mask)] = 255
    rim = around & ~taken & (strength < 128)
    planes[_STRENGTH][rim] = strength[rim]
    planes[_STRENGTH][mask] = np.maximum(strength[mask], 128)
    planes[_CODE][mask | (around & ~taken)] = change.code
    planes[_CONFIDENCE][mask] = round(255 * change.confidence)
    if rise is not None and len(known := (each := change.region.of(rise))[np.isfinite(each)]):
        centimetres = int(np.clip(round(np.median(known) * 100) + _NO_RISE, 1, 2**16 - 1))
        planes[_RISE][mask], planes[_RISE + 1][mask] = divmod(centimetres, 256)
