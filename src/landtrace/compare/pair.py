"""Two dates of one place: laid on each other, run through the models, and compared."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from rasterio.windows import Window

from landtrace.compare.changes import Changes, Judge, Observation
from landtrace.errors import InputError
from landtrace.model.folder import Model
from landtrace.predict.rasters import seen
from landtrace.predict.run import Prediction, predict
from landtrace.predict.work import Work
from landtrace.scene.coregister import Shift, ShiftField, measure_shift
from landtrace.scene.grid import Grid
from landtrace.scene.layer import Layer, blocks_touching, digest, occupied
from landtrace.scene.pairing import name_of
from landtrace.scene.scene import Scene
from landtrace.scene.views import Confined, Relief, Shifted

SURFACES_APART_M = 7.0


@dataclass(frozen=True)
class Settings:
    """What the user may choose. `surfaces` are the two DSMs."""

    threshold: float
    min_area: float
    surfaces: tuple[Layer, Layer] | None = None


@dataclass(frozen=True)
class Comparison:
    """What changed in a scene whose earlier image has been moved onto the later one."""

    scene: Scene
    changes: Changes
    judge: Judge
    probability: Prediction
    predicted: tuple[tuple[Prediction, Scene], ...]

    def seen(self, grid: Grid) -> np.ndarray:
        """Where both dates show the ground, on a part of the scene's own grid."""
        return np.logical_and.reduce([seen(*each, grid) for each in self.predicted])

    def shares_ground(self) -> bool:
        """Whether any pixel is seen on both dates."""
        grid = self.scene.grid
        return any(self.seen(grid.window(each)).any() for each in self.scene.blocks(grid, 1024))


def pair_up(before: Layer, after: Layer) -> Scene:
    """The two dates as one scene. Refuses two that cannot be placed on each other."""
    if before.grid.georeferenced != after.grid.georeferenced:
        placed, loose = (before, after) if before.grid.georeferenced else (after, before)
        raise InputError(
            f"{name_of(placed)} is georeferenced and {name_of(loose)} is not, so they cannot be "
            "laid on each other. Georeference both, or give --input-crs if only a CRS is missing."
        )
    scene = Scene(after, before)
    assert scene.before is not None
    if not (after.grid.overlaps(scene.before.grid) and scene.blocks(after.grid, _cell(after))):
        raise apart(before, after)
    return scene


def apart(before: Layer, after: Layer) -> InputError:
    """The error for two dates with no ground in common."""
    return InputError(
        f"{name_of(before)} and {name_of(after)} do not overlap: no ground is seen in both. "
        "Give two images of the same place, and check the CRS of each."
    )


def register(scene: Scene, work: Work) -> ShiftField:
    """Where the scene's earlier image shows the ground of the later. A resumed job has it kept."""
    assert scene.before is not None
    kept = work.folder / f"{digest('peaks', scene.fingerprint)}.npy"
    return measure_shift(scene.before, _confined(scene.image, scene), work.map, kept)


def _confined(layer: Layer, scene: Scene) -> Confined:
    """The layer, on the ground where the scene may have a result."""
    return Confined(layer, scene.grid, scene.blocks(scene.grid, _cell(scene.image)))


def moved(scene: Scene, field: ShiftField) -> Scene:
    """The scene with its earlier image moved onto the later one."""
    assert scene.before is not None
    return replace(scene, before=Shifted(scene.before, field))


def register_surfaces(
    earlier: Layer, later: Layer, scene: Scene, images: ShiftField, work: Work
) -> ShiftField:
    """The same for two DSMs, which lie about right or about as their `images` do."""
    field = register(Scene(_confined(Relief(later), scene), Relief(earlier)), work)
    # On level ground, a lone house would be matched with one that was built nearby in its place.
    usual = Shift.of(images.metres, images.tried)
    off = [np.hypot(*(field.metres - step).T) for step in (0, (usual.east_m, usual.north_m))]
    return field.only(np.minimum(*off) <= SURFACES_APART_M)


def compare_buildings(
    scene: Scene, model: Model, settings: Settings, work: Work, previews: bool
) -> Comparison:
    """Find change with no change labels: map the buildings of each date, and compare them."""
    dates = _dates(scene, scene.blocks(scene.grid, _cell(scene.image)))
    found = [predict(date, model, work, previews, grays=True) for date in dates]
    before, after = (Observation.of(each, "image", each) for each in found)
    judge = Judge(before, after, None, settings.surfaces, settings.threshold, settings.min_area)
    changes = judge.run(found[1], work)
    layer = changes.layer
    strength = Prediction(layer.grid, layer.prefix, layer.windows, layer.count)
    return Comparison(scene, changes, judge, strength, tuple(zip(found, dates, strict=True)))


def compare_ground(
    scene: Scene,
    model: Model,
    typist: tuple[Scene, Model] | None,
    settings: Settings,
    work: Work,
    previews: bool,
) -> Comparison:
    """Find change with a trained model. `typist` is the scene as a building model reads it.

    That model runs only around the changes, unless heights make every roof of interest.
    """
    changed = predict(scene, model, work, previews, grays=True)
    buildings: list[Prediction | None] = [None, None]
    if typist is not None:
        windows = scene.blocks(scene.grid, _cell(scene.image))
        if settings.surfaces is None:
            windows = _around_changes(changed, settings.threshold, scene.grid, work)
        if windows:
            buildings = [predict(date, typist[1], work) for date in _dates(typist[0], windows)]
    before, after = map(
        partial(Observation.of, changed), ("before", "image"), buildings, strict=True
    )
    judge = Judge(before, after, changed, settings.surfaces, settings.threshold, settings.min_area)
    return Comparison(scene, judge.run(changed, work), judge, changed, ((changed, scene),))


def _dates(scene: Scene, windows: list[Window]) -> list[Scene]:
    """Each date as a scene on the later one's grid, so that both give the same blocks."""
    assert scene.before is not None
    layers = scene.before, scene.image
    return [Scene(Confined(layer, scene.grid, windows), aoi=scene.aoi) for layer in layers]


def _around_changes(changed: Prediction, threshold: float, grid: Grid, work: Work) -> list[Window]:
    """Blocks of `grid` that cover all the ground that a model marks as changed."""

    def marked(block: Window) -> list[Window]:
        part = changed.grid.window(block)
        values, valid = changed.read(part)
        mask = (values[..., 0] >= threshold * 255 - 1) & valid
        cells = (cell for cell in part.blocks(128) if mask[cell.toslices()].any())
        return [grid.window_of(part.window(cell)) for cell in cells]

    found = work.map(marked, occupied(changed, changed.grid, 1024))
    return blocks_touching((window for windows in found for window in windows), grid, 256)


def _cell(image: Layer) -> int:
    """The size of the blocks in which shared ground is listed: larger for a larger scene."""
    pixels = sum(each.width * each.height for each in image.footprints())
    return 512 if pixels < 3e7 else 1024 if pixels < 4e9 else 4096
