"""`landtrace change`: two dates of imagery in, what was built, demolished or altered out."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from landtrace import wording
from landtrace.compare import pair
from landtrace.compare.dates import STOREY
from landtrace.compare.pair import Comparison, Settings
from landtrace.errors import InputError
from landtrace.jobs.change_inputs import Inputs, open_inputs, surface_notes
from landtrace.jobs.image_notes import blank_notes, image_notes
from landtrace.jobs.inputs import open_model_for, sized_like_training
from landtrace.jobs.mapping import MapJob, MapResult, Predicted
from landtrace.jobs.options import Options, SharedOptions, check_outline_options
from landtrace.jobs.outputs import open_job
from landtrace.model.folder import DEFAULT_MODEL, Model, open_model
from landtrace.predict.rasters import ClassArea, write_classes, write_probabilities
from landtrace.report.content import MAX_VIEWS, LegendRow, View
from landtrace.scene.aoi import open_aoi
from landtrace.scene.classes import CHANGE_CLASSES
from landtrace.scene.cog import Bands
from landtrace.scene.coregister import Shift, ShiftField
from landtrace.scene.grid import Grid
from landtrace.scene.height import Heights
from landtrace.scene.layer import Patch
from landtrace.scene.scene import Scene
from landtrace.scene.source import open_raster
from landtrace.scene.views import Shifted

if TYPE_CHECKING:
    from landtrace.report.objects import Objects
    from landtrace.scene.features import Features

# Square metres. Without labels, most smaller finds are cars, awnings and the model's own flicker.
MIN_AREA = {"buildings": 12.0, "change": 4.0}


@dataclass(frozen=True, kw_only=True)
class ChangeResult(MapResult):
    """`counts` (with a vector layer) and `areas_m2` are by status.

    `shift` is how far BEFORE lay from AFTER. `height_bias_m` is how much higher the later DSM lay.
    """

    counts: dict[str, int] | None
    areas_m2: dict[str, float] | None
    shift: Shift
    height_bias_m: float | None

    def summary(self) -> str:
        """The result in a few lines."""
        found = [f"{count:,} {status}" for status, count in (self.counts or {}).items() if count]
        areas = [f"{wording.area(a)} {status}" for status, a in (self.areas_m2 or {}).items() if a]
        nothing = "No change" if self.areas_m2 else "Change"
        tiles = f" in {self.tiles:,} tiles" if self.tiles else ""
        lines = [f"{', '.join(found or areas) or nothing}{tiles}: {self.output}"]
        lines.append(f"Shift of the earlier image: {self.shift}")
        if self.height_bias_m is not None:
            lines.append(f"Height bias of the later DSM, removed: {self.height_bias_m:+.2f} m")
        return "\n".join(lines)


def change(
    before: str | Path,
    after: str | Path,
    output: str | Path,
    *,
    model: str | Path = DEFAULT_MODEL,
    dsm_before: str | Path | None = None,
    dsm_after: str | Path | None = None,
    threshold: float = 0.5,
    min_area: float | None = None,
    square: bool = True,
    probability: str | Path | None = None,
    **options: Unpack[SharedOptions],
) -> ChangeResult:
    """Find what changed between two rasters, folders of sheets or folders of plain tiles.

    A building model, such as the bundled one, maps both dates and its buildings are compared. A
    model from `train change` marks changed ground itself. Two DSMs add changes in height. `output`
    is on the grid of `after`, in any form that `buildings` writes. Bad input raises `InputError`.
    """
    started, shared = time.monotonic(), Options(**options)
    check_outline_options(threshold, min_area)
    opened = _open_model(model)
    shared, notes = sized_like_training(after, opened.card, shared)
    inputs, tiles = open_inputs(before, after, dsm_before, dsm_after, opened, shared)
    least = MIN_AREA[opened.card.task] if min_area is None else min_area
    paths = [*opened.paths, *(path for each in [inputs, *tiles.values()] for path in each.paths)]
    with open_job(
        "change", output, shared, inputs=paths, probability=probability, stems=tiles or None
    ) as job:
        base = MapJob(job, opened, after, Heights(), None, started, notes)
        run = _Run(base, Settings(threshold, least))
        if tiles:
            run.write_tiles(tiles)
        else:
            run.write_scene(inputs, square)
        run.write_report(inputs, square)
    return run.result()


def _open_model(model: str | Path) -> Model:
    opened = open_model(model)
    if opened.card.task == "landcover":
        return open_model_for("change", model)
    if opened.card.height == "required":
        raise InputError(
            f"The model {opened.folder} cannot do without height above ground, which `change` "
            "does not give it. Use a model that reads the imagery alone."
        )
    return opened


@dataclass
class _Run:
    """One job's steps, and what they found in each tile. A single scene has the stem ""."""

    base: MapJob
    settings: Settings
    fields: dict[str, ShiftField] = field(default_factory=dict)
    biases: dict[str, float | None] = field(default_factory=dict)
    areas: dict[str, list[ClassArea]] = field(default_factory=dict)
    shown: dict[Path, Comparison] = field(default_factory=dict)
    traced: Counter[str] | None = None
    traced_m2: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    objects: Objects | None = None
    resolution: float | None = None

    def write_scene(self, inputs: Inputs, square: bool) -> None:
        job = self.base.job
        found = self._compare("", inputs)
        if not found.shares_ground():
            if job.options.aoi is not None:
                raise InputError(
                    f"{inputs.names['Before']} and {inputs.names['After']} share no valid ground "
                    "inside --aoi. Give an area that both dates show."
                )
            raise pair.apart(found.scene.before or found.scene.image, found.scene.image)
        if job.raster:
            self._write_raster("", job.raster, found, shown=True)
        if job.probability:
            write_probabilities(
                job.probability, found.probability, found.scene, ["changed"], job.work
            )
        if job.vector:
            self._write_vector(found, square)

    def write_tiles(self, tiles: Mapping[str, Inputs]) -> None:
        job, shown = self.base.job, set(list(tiles)[:MAX_VIEWS])

        def write(stem: str) -> None:
            self._write_raster(
                stem, job.tiles[stem], self._compare(stem, tiles[stem]), stem in shown
            )

        job.map_tiles(write)

    def write_report(self, inputs: Inputs, square: bool) -> None:
        job = self.base.job
        if job.report is None:
            return
        result, settings = self.result(), self.settings
        areas, counts = result.areas_m2 or {}, result.counts or {}
        figures = {"Shift of the earlier image": str(result.shift)}
        if result.height_bias_m is not None:
            figures["Height bias, removed"] = f"{result.height_bias_m:+.2f} m"
        chosen = {"threshold": settings.threshold, "min_area": settings.min_area, "square": square}
        self.base.write_report(
            "Change",
            [LegendRow(c, areas.get(c.name), counts.get(c.name)) for c in CHANGE_CLASSES[1:]],
            chosen,
            self.objects,
            views=[_view(path, it, bool(job.tiles)) for path, it in sorted(self.shown.items())],
            inputs=inputs.names,
            figures=figures,
        )

    def result(self) -> ChangeResult:
        statuses = [each.name for each in CHANGE_CLASSES[1:]]
        areas = {name: round(self._area(name), 2) for name in statuses}
        steps = np.concatenate([each.metres for each in self.fields.values()])
        biases = [bias for bias in self.biases.values() if bias is not None]
        common = self.base.result()
        common["pixel_size_m"] = self.resolution
        return ChangeResult(
            counts=None if self.traced is None else {name: self.traced[name] for name in statuses},
            areas_m2=areas if self.resolution else None,
            shift=Shift.of(steps, sum(each.tried for each in self.fields.values())),
            height_bias_m=float(np.median(biases)) if biases else None,
            **common,
        )

    def _area(self, status: str) -> float:
        """The square metres of a status: those of the polygons, or else those of the rasters."""
        if self.traced is not None:
            return self.traced_m2[status]
        classes = (each for tile in self.areas.values() for each in tile)
        return math.fsum(each.area_m2 or 0 for each in classes if each.name == status)

    def _compare(self, stem: str, inputs: Inputs) -> Comparison:
        job, model = self.base.job, self.base.model
        images = inputs.images(model)
        scene = pair.pair_up(*images)
        scene = replace(scene, aoi=open_aoi(job.options.aoi, scene.grid))
        surfaces = inputs.surfaces(scene.grid, job.options)
        settings = self.settings
        if not job.tiles:
            job.protect([*scene.paths, *(p for dsm in surfaces or () for p in dsm.paths)])
            for image in images:
                self.base.notes += image_notes(image, job.options, model)
                self.base.notes += blank_notes(Scene(image, aoi=scene.aoi), job.options, image.name)
        self.resolution = scene.working_grid(model.card.pixel_size_m).resolution
        shift = self.fields[stem] = pair.register(scene, job.work)
        if surfaces:
            earlier, later = surfaces
            apart = pair.register_surfaces(earlier, later, scene, shift, job.work)
            settings = replace(settings, surfaces=(Shifted(earlier, apart), later))
            if not job.tiles:
                self.base.notes += surface_notes(earlier, later, apart, scene.grid)
        scene = pair.moved(scene, shift)
        if model.card.task == "buildings":
            found = pair.compare_buildings(scene, model, settings, job.work, job.wants_previews)
        else:
            typist = self._typist(inputs, scene, shift, settings)
            found = pair.compare_ground(
                scene, model, typist, settings, job.work, job.wants_previews
            )
        self.biases[stem] = found.judge.height_bias(found.predicted[-1][0])
        return found

    def _typist(
        self, inputs: Inputs, scene: Scene, shift: ShiftField, settings: Settings
    ) -> tuple[Scene, Model] | None:
        """The bundled building model and the scene as it reads it, if it can."""
        model = _bundled()
        try:
            readable = replace(pair.pair_up(*inputs.images(model)), aoi=scene.aoi)
            readable.working_grid(model.card.pixel_size_m)
        except InputError as error:
            if settings.surfaces is not None:
                raise InputError(f"Heights are compared on roofs, but: {error}") from error
            self.base.notes.append(
                "Changes have no type: the building model cannot read this imagery."
            )
            return None
        return pair.moved(readable, shift), model

    def _write_raster(self, stem: str, path: Path, found: Comparison, shown: bool) -> None:
        def classify(grid: Grid) -> Patch:
            return Patch(found.changes.codes(grid), found.seen(grid))

        bands = Bands.of_classes(CHANGE_CLASSES, "change")
        self.areas[stem] = write_classes(path, found.scene, classify, bands, self.base.job.work)
        if shown:
            self.shown[path] = found

    def _write_vector(self, found: Comparison, square: bool) -> None:
        from landtrace.compare.styles import status_style
        from landtrace.report.objects import Objects

        counts = self.traced = Counter()
        as_expected: Counter[bool] = Counter()

        def counted(batches: Iterator[Features]) -> Iterator[Features]:
            for batch in batches:
                for row in batch.table.to_pylist():
                    status, rise = row["status"], row.get("height_change_m") or 0
                    counts[status] += 1
                    self.traced_m2[status] += row["area_m2"]
                    if status in ("new", "demolished") and abs(rise) >= STOREY:
                        as_expected[(rise > 0) == (status == "new")] += 1
                yield batch

        job, self.objects = self.base.job, Objects(surest_first=True)
        # Small changes have been dropped already, and squaring must not drop others.
        batches = counted(found.changes.trace(self.settings.min_area / 2, square, job.work))
        batches = self.objects.watch(batches) if job.report else batches
        predicted = Predicted(found.scene, found.probability, None)
        self.base.write_vector(predicted, batches, status_style(CHANGE_CLASSES[1:]))
        if as_expected[False] > 2 * as_expected[True] + 1:
            self.base.notes.append(
                f"{as_expected[False]:,} buildings are new where the surface fell, or demolished "
                "where it rose. If the DSMs or the images are swapped, swap them back."
            )


@cache
def _bundled() -> Model:
    """One for all the tiles of a batch, since a model hashes its files once."""
    return open_model(DEFAULT_MODEL)


def _view(raster: Path, found: Comparison, named: bool) -> View:
    return View(
        image=found.scene.image,
        result=open_raster(raster, nearest=True),
        before=found.scene.before,
        preview=found.judge.after.preview,
        before_preview=found.judge.before.preview,
        name=raster.stem if named else "",
    )
