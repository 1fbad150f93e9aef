"""Labels of any kind as a layer of class indices, with the user's codes, names and colours."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector
from landtrace.scene.grid import Grid
from landtrace.scene.label_rasters import RasterKeys, open_raster_keys
from landtrace.scene.label_sets import identity, in_one_spelling, with_one_marker
from landtrace.scene.label_values import Value
from landtrace.scene.label_vectors import DrawnKeys, open_drawn, read_area
from landtrace.scene.layer import Patch, digest, occupied
from landtrace.scene.legend import UNLABELLED, Legend, Rules, make_legend, parse_ignore
from landtrace.scene.palettes import Look
from landtrace.scene.polygons import Polygons
from landtrace.scene.shades import picture_error
from landtrace.scene.source import Declared, Raster, display_name

_SCAN_BLOCK = 2048
_MOST_KEYS = 100_000


class Tally(NamedTuple):
    """Distinct keys, and the number of pixels of each and of the runs that they lie in."""

    keys: np.ndarray
    pixels: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Tally:
        """Count a flat array. Labels come in long runs, so only the runs are sorted."""
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        return cls.merged(
            [cls(keys[starts], np.diff(starts, append=len(keys)), np.ones_like(starts))]
        )

    @classmethod
    def merged(cls, tallies: Sequence[Tally]) -> Tally:
        """The sum of any number of tallies."""
        keys, *counts = map(np.concatenate, zip(*tallies, (np.empty(0, int),) * 3, strict=True))
        distinct, places = np.unique(keys.astype(np.int64), return_inverse=True)
        return cls(distinct, *(np.bincount(places, each).astype(np.int64) for each in counts))


@dataclass(frozen=True, eq=False)
class Labels:
    """A layer of uint8 indices into `classes`; where it is not valid, it holds 255.

    Only ground inside `area` is labelled, if there is one.
    """

    keys: RasterKeys | DrawnKeys
    area: Polygons | None = None
    legend: Legend = field(default_factory=lambda: Legend([], {}))

    @property
    def name(self) -> str:
        """What to call the labels in a message."""
        return self.keys.name

    @property
    def classes(self) -> list[LandClass]:
        """In the order of their codes. For buildings and change: background, then the class."""
        return self.legend.classes

    @property
    def notes(self) -> list[str]:
        """What was found or assumed, in sentences."""
        return (self.keys.notes if isinstance(self.keys, DrawnKeys) else []) + self.legend.notes

    @property
    def grid(self) -> Grid:
        """A raster's own pixels; for polygons, the grid that they were opened over."""
        return self.keys.grid

    @property
    def paths(self) -> list[str]:
        """The files behind the layer."""
        return [*self.keys.paths, *(() if self.area is None else self.area.paths)]

    @property
    def fingerprint(self) -> str:
        """Text that changes when the labels or their meaning do."""
        return digest(self.keys.fingerprint, self.area and self.area.fingerprint, self.legend)

    def footprints(self) -> list[Grid]:
        """Where there may be labels."""
        return self.keys.footprints()

    def read(self, grid: Grid) -> Patch:
        """Class indices on any grid."""
        keys, valid = self.read_keys(grid)
        indices = self.legend.apply(keys)
        indices[~valid] = UNLABELLED
        return Patch(indices, indices[..., 0] != UNLABELLED)

    def read_keys(self, grid: Grid) -> Patch:
        """The values as the files have them, before they are sorted into classes."""
        keys, valid = self.keys.read(grid)
        return Patch(keys, valid if self.area is None else valid & (self.area.draw(grid) > 0))

    def instances(self, grid: Grid) -> np.ndarray | None:
        """A number for each building or changed object, 0 elsewhere; None unless they are drawn."""
        if not (isinstance(self.keys, DrawnKeys) and self.keys.filled):
            return None
        drawn = self.keys.polygons.draw(grid)
        inside = drawn > 0
        drawn[inside] *= self.legend.apply(self.keys.polygons.keys[drawn[inside] - 1]) == 1
        return drawn

    def counts(self, tally: Tally) -> np.ndarray:
        """Pixels of each class, from a tally of keys."""
        pixels = np.bincount(self.legend.apply(tally.keys), tally.pixels, len(self.classes))
        return pixels[: len(self.classes)].astype(np.int64)


def open_labels(
    path: str | Path,
    task: str,
    *,
    over: Grid | None = None,
    class_field: str | None = None,
    labelled_area: str | Path | None = None,
    ignore: object = None,
    known: Sequence[LandClass] = (),
    declared: Declared | None = None,
) -> Labels:
    """Open a vector layer, a raster or a folder of sheets as labels, and find their classes.

    With `over`, only polygons on that grid are read, and a raster with no georeferencing is laid
    over it. RGB colours and text names take the codes of the `known` classes that they match.
    Outside its polygons, a layer of buildings or change is background; land cover is unlabelled.
    """
    declared, sheets = declared or Declared(), [over] if over else []
    keys: RasterKeys | DrawnKeys
    if is_vector(path):
        keys = open_drawn(path, task, sheets, class_field, declared.crs)
        tally = Tally.of(keys.polygons.keys)
    else:
        keys = open_raster_keys(path, task, declared, known)
        keys = keys.over(over) if over else keys
        tally = scan(keys)
    area = read_area(labelled_area, [over or keys.grid], declared.crs) if labelled_area else None
    rules = Rules(task, display_name(path), parse_ignore(ignore), tuple(known))
    return with_legend([Labels(keys, area)], [tally], rules)[0]


def with_legend(layers: Sequence[Labels], tallies: Sequence[Tally], rules: Rules) -> list[Labels]:
    """The layers with the same classes in all, found from a tally of the keys of each."""
    found = [_looks(layer, tally) for layer, tally in zip(layers, tallies, strict=True)]
    found = in_one_spelling(
        found, trimmed=all(map(_has_no_spare_colour, layers, found, strict=True))
    )
    if rules.task != "landcover" and "255" not in rules.ignore:
        found = with_one_marker(
            found, chain.from_iterable(map(_by_file, layers, found, strict=True))
        )
    identities = [{key: identity(look) for key, look in looks.items()} for looks in found]
    pixels: Counter[object] = Counter()
    runs: Counter[object] = Counter()
    merged: dict[object, Look] = {}
    for looks, names, tally in zip(found, identities, tallies, strict=True):
        for key, count, pieces in np.transpose(tally).tolist():
            pixels[names[key]] += count
            runs[names[key]] += pieces
        merged |= {name: merged.get(name, Look()).over(looks[key]) for key, name in names.items()}
        if len(merged) > _MOST_KEYS:
            raise picture_error(rules.source)
    values = {
        name: Value(n, pixels[name], runs[name], look)
        for n, (name, look) in enumerate(merged.items())
    }
    rasters = [layer.keys.raster for layer in layers if isinstance(layer.keys, RasterKeys)]
    has_nodata = any(raster.nodata is not None for raster in rasters)
    legend = make_legend(
        [*values.values()], replace(rules, drawn=not rasters, has_nodata=has_nodata)
    )

    def own(names: dict[int, object]) -> Legend:
        indices = {key: legend.index.get(values[name].key) for key, name in names.items()}
        return replace(legend, index={k: i for k, i in indices.items() if i is not None})

    return [replace(each, legend=own(n)) for each, n in zip(layers, identities, strict=True)]


def scan(keys: RasterKeys, map: Callable[..., Iterable[Tally]] = map) -> Tally:
    """Count the keys of a whole raster, block by block. `map` may run blocks on threads."""

    def count(window: Window) -> Tally:
        values, valid = keys.read(keys.grid.window(window))
        return Tally.of(values.ravel() if valid.all() else values[..., 0][valid])

    total = Tally.merged([])
    for tally in map(count, occupied(keys, keys.grid, _SCAN_BLOCK)):
        total = Tally.merged([total, tally])
        if len(total.keys) > _MOST_KEYS:
            raise picture_error(keys.name)
    return total


def _looks(layer: Labels, tally: Tally) -> dict[int, Look]:
    keys = tally.keys.tolist()
    if isinstance(layer.keys, DrawnKeys) and layer.keys.filled:
        keys.append(0)
    return {key: layer.keys.look(key) for key in keys}


def _by_file(layer: Labels, looks: dict[int, Look]) -> Iterator[dict[int, Look]]:
    """A layer's looks, sheet by sheet."""
    if isinstance(layer.keys, DrawnKeys) or len(layer.keys.raster.sheets) == 1:
        yield looks
        return
    for sheet in layer.keys.raster.sheets:
        alone = Raster(layer.name, [sheet])
        keys = scan(replace(layer.keys, raster=alone, placed=alone)).keys.tolist()
        yield {key: looks[key] for key in keys if key in looks}


def _has_no_spare_colour(layer: Labels, looks: dict[int, Look]) -> bool:
    return isinstance(layer.keys, RasterKeys) and len(layer.keys.raster.colormap or ()) <= len(
        looks
    )
