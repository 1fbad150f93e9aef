"""`landtrace update`: a footprint layer and new imagery in, the layer brought up to date out."""

import time
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from landtrace.compare.ledger import FIELDS, Ledger
from landtrace.compare.old_layer import OldLayer
from landtrace.compare.presence import Witness
from landtrace.compare.shelf import Shelf, disk_errors
from landtrace.compare.styles import UPDATE_CLASSES, status_style
from landtrace.compare.updating import Matcher, StatusRaster, shelve_roofs
from landtrace.errors import InputError
from landtrace.jobs.inputs import check_has_heights, open_model_for, open_scene, sized_like_training
from landtrace.jobs.mapping import MapJob, MapResult, Predicted
from landtrace.jobs.options import Options, SharedOptions, check_outline_options
from landtrace.jobs.outputs import open_job
from landtrace.model.folder import DEFAULT_MODEL
from landtrace.predict.rasters import seen, write_classes
from landtrace.report.content import LegendRow, View
from landtrace.report.objects import Objects
from landtrace.scene.classes import CHANGE_CLASSES
from landtrace.scene.cog import Bands
from landtrace.scene.coregister import Shift
from landtrace.scene.crs import parse_crs
from landtrace.scene.features import is_vector
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights
from landtrace.scene.layer import Patch
from landtrace.scene.source import display_name, open_raster
from landtrace.vector.buildings import trace_buildings
from landtrace.vector.write import write_features

# Square metres. Most smaller finds are cars and awnings, which no layer maps.
MIN_AREA = 8.0


@dataclass(frozen=True, kw_only=True)
class UpdateResult(MapResult):
    """`counts` are rows by status. `offset` is how far the layer lay from the image."""

    counts: dict[str, int]
    id_field: str
    offset: Shift

    def summary(self) -> str:
        """The result in a few lines."""
        found = ", ".join(f"{n:,} {status.replace('_', ' ')}" for status, n in self.counts.items())
        return f"{found}: {self.output}\nOffset of the layer: {self.offset}"


def update(
    footprints: str | Path,
    image: str | Path,
    output: str | Path,
    *,
    id_field: str | None = None,
    model: str | Path = DEFAULT_MODEL,
    ndsm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    threshold: float = 0.5,
    min_area: float | None = None,
    square: bool = True,
    **options: Unpack[SharedOptions],
) -> UpdateResult:
    """Give every row of a footprint layer a `status` from an image, and add the new buildings.

    Rows keep their ids, fields, types and CRS, and all but the altered their exact geometry.
    `id_field` defaults to a field named `id`, else to the row id. `min_area`, in square metres, is
    the smallest new building. Bad input raises `InputError`.
    """
    started, settings = time.monotonic(), Options(**options)
    check_outline_options(threshold, min_area)
    if is_vector(image) and not is_vector(footprints):
        raise InputError(
            f"{display_name(image)} is a vector layer, not an image. Give the footprints first, "
            "then the image."
        )
    opened = open_model_for("buildings", model)
    heights = Heights(ndsm, dsm, dtm, settings.height_unit)
    check_has_heights(opened, heights)
    settings, notes = sized_like_training(image, opened.card, settings)
    old = OldLayer(footprints, id_field, settings.input_crs and parse_crs(settings.input_crs))
    least = MIN_AREA if min_area is None else min_area
    inputs = [footprints, image, *heights.files.values(), *opened.paths]
    with (
        open_job("update", output, settings, inputs=inputs) as job,
        disk_errors(job.work.folder),
        closing(Ledger(job.work.folder / "ledger.sqlite")) as ledger,
    ):
        run = MapJob(job, opened, image, heights, None, started, notes)
        grid = open_scene(image, opened.card, settings).working_grid(opened.card.pixel_size_m)
        grid = grid.scaled(opened.card.output_stride)
        mapped, roofs = (
            Shelf(job.work.folder / f"{name}.sqlite", grid) for name in ("old", "roofs")
        )
        old.file(mapped, ledger, display_name(image))

        found = run.predict(image, heights)
        outlines: dict[str, Any] = {"threshold": threshold, "min_area": least, "square": square}
        traced = trace_buildings(
            found.prediction, heights=found.heights, map=job.work.map, **outlines
        )
        shelve_roofs(traced, roofs, ledger)
        witness = Witness(found.prediction, found.scene.image, found.heights, threshold)
        field = Matcher(mapped, roofs, witness, least).run(ledger, job.work)
        ledger.name_new_rows(old.count, old.id_type)

        objects = _write_outputs(run, found, old, ledger)
        counts, offset = ledger.counts(), Shift.of(-field.metres, field.tried)
        result = UpdateResult(counts=counts, id_field=old.id_field, offset=offset, **run.result())
        if job.report and job.raster:
            drawn, previews = open_raster(job.raster, nearest=True), found.prediction.previews
            run.write_report(
                "Update",
                [LegendRow(each, count=counts[each.name]) for each in UPDATE_CLASSES],
                outlines,
                objects,
                views=[View(found.scene.image, drawn, preview=previews.get("image"))],
                inputs={"footprints": old.name} | run.inputs,
                figures={"Offset of the layer": str(offset)},
            )
    return result


def _write_outputs(run: MapJob, found: Predicted, old: OldLayer, ledger: Ledger) -> Objects:
    """Write the layer and the raster. Gives what the report shows of the rows."""
    job, grid = run.job, found.prediction.grid
    fields = [name for name in FIELDS.names if name != "height_m" or found.heights]
    batches = old.updated(ledger, grid, fields)
    objects = Objects(surest_first=True, id_field=old.id_field)
    raster = StatusRaster(Shelf(job.work.folder / "statuses.sqlite", grid))
    if job.report:
        batches = objects.watch(batches)
    if job.raster:
        batches = raster.watch(batches)
    if job.vector:
        crs, style = job.options.output_crs or old.crs, status_style(UPDATE_CLASSES)
        written = write_features(job.vector, old.oriented(batches), crs=crs, style=style)
        run.notes += old.notes + written
    else:
        deque(batches, maxlen=0)
    if job.raster:

        def classify(part: Grid) -> Patch:
            codes, judged = raster.read(part)
            return Patch(codes, judged & seen(found.prediction, found.scene, part))

        bands = Bands.of_classes(CHANGE_CLASSES, "change")
        write_classes(job.raster, found.scene, classify, bands, job.work)
    return objects
