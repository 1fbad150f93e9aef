"""What `buildings` and `landcover` share: one scene or a batch, through a model, to a map."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from landtrace.errors import InputError
from landtrace.jobs.image_notes import image_notes
from landtrace.jobs.inputs import (
    check_has_heights,
    declared_for_batch,
    open_scene,
    sized_like_training,
)
from landtrace.jobs.options import Options
from landtrace.jobs.outputs import Job, open_job
from landtrace.model.backends import choose_runtime
from landtrace.model.folder import Model
from landtrace.predict.rasters import ClassArea, Classify, write_classes, write_probabilities
from landtrace.predict.run import Prediction, predict
from landtrace.report.content import MAX_VIEWS, LegendRow, Report, View
from landtrace.scene.cache import piece_cache
from landtrace.scene.cog import Bands
from landtrace.scene.height import Heights, open_heights
from landtrace.scene.layer import Layer
from landtrace.scene.scene import Scene
from landtrace.scene.source import Declared, batch_files, display_name, open_raster, release_files
from landtrace.vector.formats import default_crs

if TYPE_CHECKING:
    from landtrace.report.objects import Objects
    from landtrace.scene.features import Features
    from landtrace.vector.style import Style

Classifier = Callable[[Prediction, Scene], Classify]
UNUSED_MIN_AREA = "--min-area was not used: it applies to polygons, not to a raster."


@dataclass(frozen=True, kw_only=True)
class MapResult:
    """What a job wrote; a path is None if it was not asked for.

    `tiles` counts the rasters of a batch. `pixel_size_m` is the resolution that the network saw.
    """

    output: Path
    raster: Path | None
    vector: Path | None
    report: Path | None
    probability: Path | None
    tiles: int | None
    model: Path
    precision: str
    pixel_size_m: float | None
    seconds: float
    notes: list[str]


@dataclass(frozen=True)
class Predicted:
    """A scene with its probabilities. `heights` is there even if the model does not read it."""

    scene: Scene
    prediction: Prediction
    heights: Layer | None


@dataclass
class MapJob:
    """The steps of such a job, in the order of its methods."""

    job: Job
    model: Model
    image: str | Path
    heights: Heights
    tiles: Mapping[str, Path] | None
    started: float
    notes: list[str] = field(default_factory=list)
    _shown: dict[Path, Predicted] = field(default_factory=dict)
    _resolution: float | None = None

    def predict(
        self, image: str | Path, heights: Heights, declared: Declared | None = None
    ) -> Predicted:
        """Open one scene and run the model over it."""
        job, card = self.job, self.model.card
        scene = open_scene(image, card, job.options, declared)
        if self.tiles is None and not scene.grid.georeferenced:
            heights = heights.for_stem(Path(image).stem)
        if job.options.crs is not None and not scene.grid.georeferenced:
            raise InputError(
                f"{display_name(image)} has no georeferencing, so the output cannot have a CRS. "
                "Leave out --crs, or declare the input's with --input-crs."
            )
        self._resolution = scene.working_grid(card.pixel_size_m).resolution
        layer = open_heights(heights, scene.grid, job.options.declared, job.work.folder)
        if self.tiles is None:  # A batch's files are protected from the start.
            job.protect([*scene.paths, *(layer.paths if layer else ())])
            self.notes += image_notes(scene.image, job.options, self.model)
            self.notes += layer.notes if layer else []
        if card.height != "none":
            scene = replace(scene, height=layer)
        prediction = predict(scene, self.model, job.work, job.wants_previews)
        if self.tiles is None and not prediction.footprints():
            self.notes.append(f"{display_name(image)} has no valid pixel, so the result is empty.")
        return Predicted(scene, prediction, layer)

    def write_raster(self, path: Path, found: Predicted, classifier: Classifier) -> list[ClassArea]:
        """Write one scene's class raster."""
        bands = Bands.of_classes(self.model.card.classes, self.model.card.task)
        classify = classifier(found.prediction, found.scene)
        if self.tiles is None or path in self._shown_tiles:
            self._shown[path] = found
        return write_classes(path, found.scene, classify, bands, self.job.work)

    def write_tiles(self, classifier: Classifier) -> list[ClassArea]:
        """Predict and write each tile of a batch, and add up their areas."""
        tiles = self.tiles or {}
        declared = declared_for_batch(self.model.card, tiles.values(), self.job.options.declared)
        heights = self.heights.by_stem(list(tiles))

        def write(stem: str) -> list[ClassArea]:
            found = self.predict(tiles[stem], heights[stem], declared)
            return self.write_raster(self.job.tiles[stem], found, classifier)

        areas = self.job.map_tiles(write)
        return [_total(same_class) for same_class in zip(*areas, strict=True)]

    def write_probabilities(self, found: Predicted, names: Sequence[str]) -> None:
        """Write `--probability`, if it was given."""
        if self.job.probability:
            write_probabilities(
                self.job.probability, found.prediction, found.scene, names, self.job.work
            )

    def write_vector(
        self, found: Predicted, batches: Iterator[Features], style: Style | None
    ) -> None:
        """Write the vector layer, in `--crs` if that was given."""
        from landtrace.vector.write import write_features

        assert self.job.vector is not None
        release_files()  # The decoded imagery makes room for the polygons.
        piece_cache().folder = self.job.work.folder
        crs = self.job.options.output_crs or default_crs(self.job.vector, found.scene.grid.crs)
        self.notes += write_features(self.job.vector, batches, crs=crs, style=style)

    def write_report(
        self,
        title: str,
        legend: Sequence[LegendRow],
        settings: Mapping[str, object],
        objects: Objects | None = None,
        *,
        views: Sequence[View] = (),
        inputs: Mapping[str, str] | None = None,
        figures: Mapping[str, str] | None = None,
    ) -> None:
        """Write the report, if the output is a folder, of `views` or of `write_raster`'s maps."""
        if self.job.report is None:
            return
        from landtrace.report.job import write_report

        report = Report(
            title,
            views or [self._view(path, found) for path, found in sorted(self._shown.items())],
            legend=legend,
            objects=objects,
            figures=figures or {},
            inputs=inputs or self.inputs,
            model=self.model.card,
            settings={**settings, **self.job.options.given, "precision": self._precision},
            notes=self._unique_notes,
            tile_count=len(self.job.tiles) or None,
        )
        write_report(self.job.report, report, map=self.job.work.map)

    @property
    def inputs(self) -> dict[str, str]:
        """The image and the heights, as a report lists them."""
        given = {"image": self.image, **self.heights.files}
        return {role: display_name(path) for role, path in given.items()}

    def result(self) -> dict[str, Any]:
        """The fields of `MapResult`."""
        job = self.job
        roles = ("raster", "vector", "report", "probability")
        return {role: job.final(getattr(job, role)) for role in roles} | {
            "output": job.output,
            "tiles": len(job.tiles) or None,
            "model": self.model.folder,
            "precision": self._precision,
            "pixel_size_m": self._resolution,
            "seconds": round(time.monotonic() - self.started, 2),
            "notes": self._unique_notes,
        }

    def _view(self, raster: Path, found: Predicted) -> View:
        # Where there are no footprints to show, the report shows the least certain places.
        doubtful = found.prediction if self.tiles or self.model.card.task == "landcover" else None
        return View(
            image=found.scene.image,
            result=open_raster(raster, nearest=True),
            preview=found.prediction.previews.get("image"),
            probabilities=doubtful,
            name=raster.stem if self.tiles else "",
        )

    @cached_property
    def _shown_tiles(self) -> set[Path]:
        return set(list(self.job.tiles.values())[:MAX_VIEWS])

    @property
    def _unique_notes(self) -> list[str]:
        return list(dict.fromkeys(self.notes))  # Each tile of a batch may say the same.

    @property
    def _precision(self) -> str:
        return choose_runtime(self.model, self.job.work.device, self.job.work.numerics).precision


@contextmanager
def open_map_job(
    image: str | Path,
    output: str | Path,
    model: Model,
    heights: Heights,
    options: Options,
    probability: str | Path | None,
) -> Iterator[MapJob]:
    """Check what can be checked before any pixel is read. The outputs are published at the end."""
    started = time.monotonic()
    check_has_heights(model, heights)
    options, notes = sized_like_training(image, model.card, options)
    tiles = batch_files(image, options.declared)
    inputs = [image, heights.ndsm, heights.dsm, heights.dtm, *model.paths]
    with open_job(
        model.card.task, output, options, inputs=inputs, probability=probability, stems=tiles
    ) as job:
        run = MapJob(job, model, image, heights, tiles, started, notes)
        if model.card.height == "optional" and not heights:
            run.notes.append("No heights were given. This model is more accurate with them.")
        measures = model.card.task == "buildings" and job.vector is not None
        if model.card.height == "none" and heights and not measures:
            run.notes.append("The heights were not used: this model reads the imagery alone.")
            run.heights = Heights()
        yield run


def _total(areas: Sequence[ClassArea]) -> ClassArea:
    metres = [each.area_m2 for each in areas if each.area_m2 is not None]
    return replace(
        areas[0],
        pixels=sum(each.pixels for each in areas),
        area_m2=round(sum(metres), 2) if len(metres) == len(areas) else None,
    )
