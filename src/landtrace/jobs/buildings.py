"""`landtrace buildings`: imagery in, building footprints out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from landtrace import wording
from landtrace.jobs.inputs import open_model_for
from landtrace.jobs.mapping import UNUSED_MIN_AREA, MapJob, MapResult, Predicted, open_map_job
from landtrace.jobs.options import Options, SharedOptions, check_outline_options
from landtrace.model.folder import DEFAULT_MODEL
from landtrace.predict.rasters import above
from landtrace.report.content import LegendRow
from landtrace.scene.height import Heights

if TYPE_CHECKING:
    from landtrace.report.objects import Objects
    from landtrace.scene.features import Features


@dataclass(frozen=True, kw_only=True)
class BuildingsResult(MapResult):
    """`count` is None with no vector layer. `area_m2` is the footprints', or else the raster's."""

    count: int | None
    area_m2: float | None

    def summary(self) -> str:
        """The result in a line."""
        found = "Buildings" if self.count is None else f"{self.count:,} buildings"
        area = "" if self.area_m2 is None else f", {wording.area(self.area_m2)}"
        tiles = f" in {self.tiles:,} tiles" if self.tiles else ""
        return f"{found}{tiles}{area}: {self.output}"


def buildings(
    image: str | Path,
    output: str | Path,
    *,
    model: str | Path = DEFAULT_MODEL,
    ndsm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    threshold: float = 0.5,
    min_area: float | None = None,
    square: bool = True,
    probability: str | Path | None = None,
    **options: Unpack[SharedOptions],
) -> BuildingsResult:
    """Find the buildings in a raster, a folder of sheets or a folder of plain tiles.

    `output` is a raster (.tif), a vector layer (.gpkg, .geojson, .fgb, .shp, .parquet), or with no
    extension a folder with both and a report. Heights fill the field `height_m`. `min_area`, in
    square metres, and `square` apply to the polygons. Bad input raises `InputError`.
    """
    settings = Options(**options)
    check_outline_options(threshold, min_area)
    opened = open_model_for("buildings", model)
    heights = Heights(ndsm, dsm, dtm, settings.height_unit)
    classifier = partial(above, threshold=threshold)
    outlines = {"threshold": threshold, "square": square}
    outlines |= {} if min_area is None else {"min_area": min_area}
    count, area, objects = None, None, None
    with open_map_job(image, output, opened, heights, settings, probability) as run:
        if run.tiles:
            area = run.write_tiles(classifier)[1].area_m2
        else:
            found = run.predict(image, run.heights)
            if run.job.raster:
                area = run.write_raster(run.job.raster, found, classifier)[1].area_m2
            run.write_probabilities(found, ["building"])
            if run.job.vector:
                count, area, objects = _write_footprints(run, found, outlines)
        if min_area and not run.job.vector:
            run.notes.append(UNUSED_MIN_AREA)
        legend = [LegendRow(opened.card.classes[1], area, count)]
        run.write_report("Buildings", legend, outlines, objects)
    return BuildingsResult(count=count, area_m2=area, **run.result())


def _write_footprints(
    run: MapJob, found: Predicted, outlines: dict[str, Any]
) -> tuple[int, float | None, Objects]:
    """Write the vector layer. Gives its count and area, and what the report shows of it."""
    from landtrace.report.objects import Objects
    from landtrace.vector.buildings import trace_buildings

    count, area, objects = 0, 0.0, Objects()

    def counted(batches: Iterator[Features]) -> Iterator[Features]:
        nonlocal count, area
        for batch in batches:
            count += len(batch.geometries)
            area += float(np.nansum(batch.table["area_m2"].to_numpy()))
            yield batch

    batches = counted(
        trace_buildings(found.prediction, heights=found.heights, map=run.job.work.map, **outlines)
    )
    run.write_vector(found, objects.watch(batches) if run.job.report else batches, None)
    return count, None if found.scene.grid.resolution is None else round(area, 2), objects
