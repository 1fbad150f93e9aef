"""`landtrace landcover`: imagery, and perhaps heights, in; a map of the user's classes out."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from landtrace import wording
from landtrace.jobs.image_notes import blank_notes
from landtrace.jobs.inputs import open_model_for
from landtrace.jobs.mapping import UNUSED_MIN_AREA, MapJob, MapResult, Predicted, open_map_job
from landtrace.jobs.options import Options, SharedOptions, check_outline_options
from landtrace.predict.rasters import ClassArea, most_likely
from landtrace.report.content import LegendRow
from landtrace.scene.cog import write_class_names
from landtrace.scene.height import Heights
from landtrace.scene.scene import Scene
from landtrace.scene.source import open_raster


@dataclass(frozen=True, kw_only=True)
class LandcoverResult(MapResult):
    """`classes` is the table of area per class, measured on the class raster."""

    classes: list[ClassArea]

    def summary(self) -> str:
        """The table of areas, and where the map is."""
        total = sum(each.pixels for each in self.classes) or 1
        width = max(len(each.name) for each in self.classes)
        rows = [
            f"{each.code:>6}  {each.name:<{width}}  {_size(each):>14}  {each.pixels / total:6.1%}"
            for each in self.classes
        ]
        return "\n".join([*rows, f"Land cover: {self.output}"])


def landcover(
    image: str | Path,
    output: str | Path,
    *,
    model: str | Path,
    ndsm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    min_area: float = 0,
    probability: str | Path | None = None,
    **options: Unpack[SharedOptions],
) -> LandcoverResult:
    """Map a model's classes in a raster, a folder of sheets or a folder of plain tiles.

    `output` is a raster (.tif), a vector layer (.gpkg, .geojson, .fgb, .shp, .parquet), or with no
    extension a folder with both, a table of areas and a report. In the vector layer, regions under
    `min_area` square metres join a neighbour. Bad input raises `InputError`.
    """
    settings = Options(**options)
    check_outline_options(min_area=min_area)
    opened = open_model_for("landcover", model)
    classes = opened.card.classes
    heights = Heights(ndsm, dsm, dtm, settings.height_unit)
    with open_map_job(image, output, opened, heights, settings, probability) as run:
        table = run.job.add_file("areas.csv") if run.job.report else None
        if run.tiles:
            areas = run.write_tiles(most_likely)
        else:
            found = run.predict(image, run.heights)
            run.notes += blank_notes(Scene(found.scene.image, aoi=found.scene.aoi), settings)
            raster = run.job.raster or run.job.work.folder / "classes.tif"
            areas = run.write_raster(raster, found, most_likely)
            write_class_names(raster, classes)
            run.write_probabilities(found, [each.name for each in classes])
            if run.job.vector:
                _write_coverage(run, found, raster, min_area)
        if min_area and not run.job.vector:
            run.notes.append(UNUSED_MIN_AREA)
        if table:
            _write_table(table, areas)
        legend = [LegendRow(each, a.area_m2) for each, a in zip(classes, areas, strict=True)]
        run.write_report("Land cover", legend, {"min_area": min_area})
    return LandcoverResult(classes=areas, **run.result())


def _write_coverage(run: MapJob, found: Predicted, raster: Path, min_area: float) -> None:
    from landtrace.vector.coverage import trace_classes
    from landtrace.vector.style import Style

    classes = run.model.card.classes
    codes = open_raster(raster, nearest=True)
    batches = trace_classes(codes, classes, min_area=min_area, map=run.job.work.map)
    run.write_vector(found, batches, Style.of_classes(classes))


def _write_table(path: Path, areas: list[ClassArea]) -> None:
    # The byte order mark tells Excel that this is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [(each.code, _as_text(each.name), each.area_m2, each.pixels) for each in areas]
        csv.writer(file).writerows([("class", "name", "area_m2", "pixels"), *rows])


def _as_text(name: str) -> str:
    """A name that no spreadsheet takes for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _size(area: ClassArea) -> str:
    return f"{area.pixels:,} px" if area.area_m2 is None else wording.area(area.area_m2)
