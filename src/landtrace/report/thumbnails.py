"""Close-ups of the objects and places that deserve a second look."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from landtrace.report import pictures
from landtrace.report.atlas import Atlas, upright
from landtrace.report.content import MAX_THUMBNAILS, LegendRow, View
from landtrace.report.objects import Objects
from landtrace.report.outlines import svg_path
from landtrace.report.pictures import THUMBNAIL_PX
from landtrace.scene.features import reproject
from landtrace.scene.grid import Grid
from landtrace.scene.layer import occupied

MIN_SIDE_PX = 64
MIN_SIDE_M = 24.0
MAX_OUTLINE_POINTS = 400
PLACE_PX = 64
SAMPLED_BLOCKS = 128


@dataclass(frozen=True)
class Frame:
    """A captioned photograph, with perhaps a painted layer or an SVG path on top."""

    caption: str
    photo: str
    overlay: str = ""
    outline: str = ""


@dataclass(frozen=True)
class Thumbnail:
    """Frames of one place, facts about it, and its x, y and side on the main picture."""

    frames: Sequence[Frame]
    facts: Mapping[str, object]
    place: tuple[float, float, float] | None = None


def of_objects(objects: Objects, view: View, atlas: Atlas) -> list[Thumbnail]:
    """Each picked object in its outline; at both dates if there are two."""
    geometries = np.array([pick.geometry for pick in objects.picks], object)
    shapes = reproject(geometries, objects.crs, view.image.grid.crs)
    bounds = shapely.bounds(shapes)
    # From the top down, since some formats can only be decoded from their start.
    made = {
        index: _of_object(shapes[index : index + 1], objects.picks[index].fields, view, atlas)
        for index in np.argsort(bounds[:, 1] * view.image.grid.transform.e)
        if np.isfinite(bounds[index]).all()
    }
    return [made[index] for index in sorted(made)]


def _of_object(
    shape: np.ndarray, fields: Mapping[str, object], view: View, atlas: Atlas
) -> Thumbnail:
    points = shapely.get_coordinates(shape)
    grid = _around(points, upright(view.image.grid), 1.7)
    shape = _coarse(shape) if len(points) > MAX_OUTLINE_POINTS else shape
    outline = svg_path(shape, lambda points: grid.to_pixels(points, grid.crs))
    dates = {"before": view.before, "after": view.image} if view.before else {"": view.image}
    frames = [
        Frame(date, pictures.jpeg(pictures.photo(layer, grid, view.bands)), outline=outline)
        for date, layer in dates.items()
    ]
    return Thumbnail(frames, fields, _place(grid, view, atlas))


def of_doubtful_places(
    views: Sequence[View], legend: Sequence[LegendRow], atlas: Atlas, binary: bool
) -> Iterator[Thumbnail]:
    """The places where the likeliest class is least likely, among blocks spread over the scene.

    With `binary`, the first channel is the probability of the only class.
    """
    codes = [row.land_class.code for row in legend]
    colours = pictures.palette([row.land_class.color for row in legend])
    doubts = sorted(_doubts(views, binary), key=lambda each: each[0])
    for confidence, view, cell in doubts[:MAX_THUMBNAILS]:
        grid = _around(cell.outline(), upright(view.image.grid), 1.0)
        photo = pictures.jpeg(pictures.photo(view.image, grid, view.bands))
        overlay = pictures.png(pictures.paint(view.result, grid, codes), colours, budget=6000)
        facts = {"tile": view.name} if view.name else {}
        frames = [Frame("image", photo), Frame("result", photo, overlay)]
        yield Thumbnail(frames, facts | {"confidence": confidence}, _place(grid, view, atlas))


def _doubts(views: Sequence[View], binary: bool) -> Iterator[tuple[float, View, Grid]]:
    """The least certain cell of each sampled block."""
    blocks = [
        (view, view.probabilities, window)
        for view in views
        if view.probabilities
        for window in occupied(view.probabilities, view.probabilities.grid, 2 * PLACE_PX)
    ]
    for view, layer, window in blocks[:: 1 + len(blocks) // SAMPLED_BLOCKS]:
        grid = layer.grid.window(window)
        values, valid = layer.read(grid)
        likeliest = np.maximum(values[..., 0], ~values[..., 0]) if binary else values.max(axis=2)
        cells = [
            (likeliest[cell.toslices()][known].mean() / 255, cell)
            for cell in grid.blocks(PLACE_PX)
            if (known := valid[cell.toslices()]).sum() >= PLACE_PX**2 / 4
        ]
        if cells:
            confidence, cell = min(cells, key=lambda each: each[0])
            yield float(confidence), view, grid.window(cell)


def _around(points: np.ndarray, whole: Grid, room: float) -> Grid:
    """A thumbnail's square grid, `room` times as wide as the points are spread."""
    pixels = whole.to_pixels(points, whole.crs)
    low, high = pixels.min(axis=0), pixels.max(axis=0)
    least = max(MIN_SIDE_PX, MIN_SIDE_M / whole.resolution if whole.resolution else 0)
    side = round(max(room * (high - low).max(), least))
    left, top = np.round((low + high - side) / 2).astype(int).tolist()
    return whole.window(Window(left, top, side, side)).scaled(side / THUMBNAIL_PX)


def _coarse(shape: np.ndarray) -> np.ndarray:
    simple = shapely.simplify(shape, shapely.length(shape) / MAX_OUTLINE_POINTS)
    fits = shapely.get_num_coordinates(simple).sum() <= MAX_OUTLINE_POINTS
    return simple if fits else shapely.envelope(shape)


def _place(grid: Grid, view: View, atlas: Atlas) -> tuple[float, float, float] | None:
    middle_and_corner = grid.to_world(np.array([[THUMBNAIL_PX / 2] * 2, [0, 0]]))
    for panel in atlas.panels:
        if panel.view.image is view.image and panel.holds(middle_and_corner)[0]:
            middle, corner = panel.locate(middle_and_corner)
            return middle[0], middle[1], 2 * abs(middle - corner).max()
    return None
