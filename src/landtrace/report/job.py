"""`report.html` for a job: the picture, the legend, thumbnails, and how it was made."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from landtrace.report import pictures, thumbnails
from landtrace.report.atlas import Atlas, lay_out
from landtrace.report.content import MAX_VIEWS, Report, View
from landtrace.report.outlines import outlines_by_status
from landtrace.report.page import model_facts, write_page
from landtrace.scene.cog import Map
from landtrace.scene.grid import Grid
from landtrace.wording import crs_name

# With the thumbnails and outlines, and a third more for base64, the page stays under 10 MB.
PHOTO_BYTES = 4_000_000
OVERLAY_BYTES = 1_000_000


def write_report(path: str | Path, report: Report, map: Map = map) -> None:
    """Write a job's report. Its size, and the memory it takes, do not grow with the scene.

    `map` may draw its parts on threads.
    """
    atlas = lay_out(report.views[:MAX_VIEWS])
    parts = _photos, _overlay, _thumbnails, _outlines
    photos, overlay, (heading, shown), outlines = map(lambda draw: draw(report, atlas), parts)
    write_page(
        path,
        "job.html",
        report=report,
        atlas=atlas,
        photos=photos,
        overlay=overlay,
        outlines=outlines,
        colours={row.land_class.name: row.land_class.color for row in report.legend},
        ramp=pictures.ramp()[::23],
        ramp_top=pictures.RAMP_TOP_M,
        thumbnail_heading=heading,
        thumbnails=shown,
        scene=_scene(report),
        model=model_facts(report.model),
        notes=[*report.notes, *_omissions(report, atlas)],
    )


def _photos(report: Report, atlas: Atlas) -> dict[str, str]:
    def image(view: View, grid: Grid) -> np.ndarray:
        return pictures.photo(view.preview or view.image, grid, view.bands)

    def before(view: View, grid: Grid) -> np.ndarray:
        return pictures.photo(view.before_preview or view.before or view.image, grid, view.bands)

    dates = [image, before] if report.views[0].before else [image]
    budget = PHOTO_BYTES // len(dates)
    blank = [pictures.BACKDROP] * 3
    return {read.__name__: pictures.jpeg(atlas.draw(read, blank), budget) for read in dates}


def _overlay(report: Report, atlas: Atlas) -> str:
    classes = [row.land_class for row in report.legend]
    codes = [each.code for each in classes] or None
    colours = pictures.palette([each.color for each in classes] or pictures.ramp())
    entries = atlas.draw(lambda view, grid: pictures.paint(view.result, grid, codes), [0])
    return pictures.png(entries[..., 0], colours, OVERLAY_BYTES)


def _thumbnails(report: Report, atlas: Atlas) -> tuple[str, list[thumbnails.Thumbnail]]:
    if report.objects is None:
        binary = report.model is not None and report.model.task != "landcover"
        places = thumbnails.of_doubtful_places(
            report.views[:MAX_VIEWS], report.legend, atlas, binary
        )
        return "Least certain places", list(places)
    surest = report.objects.surest_first
    heading = "Changes, most certain first" if surest else "Least certain objects"
    return heading, thumbnails.of_objects(report.objects, report.views[0], atlas)


def _outlines(report: Report, atlas: Atlas) -> dict[str | None, str]:
    return outlines_by_status(report.objects, atlas) if report.objects else {}


def _scene(report: Report) -> dict[str, object]:
    if len(report.views) > 1:
        return {"tiles": report.tile_count or len(report.views)}
    grid = report.views[0].image.grid
    return {
        "size_px": f"{grid.width:,} x {grid.height:,}",
        "pixel_size_m": grid.resolution,
        "bands": report.views[0].bands,
        "crs": grid.crs and crs_name(grid.crs),
    }


def _omissions(report: Report, atlas: Atlas) -> Iterator[str]:
    if report.objects and report.objects.too_many:
        yield "The picture shows the raster alone: there are too many outlines to draw."
    drawn = len(report.views[:MAX_VIEWS])
    tiles = report.tile_count or len(report.views)
    if tiles > drawn:
        yield f"The picture shows {drawn} of {tiles:,} tiles. The figures count them all."
    elif atlas.left_out:
        areas = len(atlas.panels) + atlas.left_out
        yield (
            f"The picture shows the {len(atlas.panels)} largest of {areas:,} separate areas. "
            "The figures count them all."
        )
