"""`landtrace height`: a surface model in, height above ground out."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
from rasterio.windows import Window

from landtrace.jobs.options import Options, SharedOptions
from landtrace.jobs.outputs import Job, open_job
from landtrace.predict.store import store
from landtrace.progress import task
from landtrace.report.content import MAX_VIEWS, Report, View
from landtrace.scene.aoi import open_aoi
from landtrace.scene.cog import BLOCK, Bands, write_cog
from landtrace.scene.height import AboveGround, Heights, above_ground, in_unit
from landtrace.scene.layer import Patch, digest
from landtrace.scene.scene import Scene
from landtrace.scene.source import batch_files, display_name, open_raster
from landtrace.scene.surface import open_surface, surface_of
from landtrace.version import __version__

_BANDS = Bands.of_floats("height above ground", unit="m")
# Heights are rounded to a millimetre or so: finer digits are noise, and do not compress.
_STEPS_PER_METRE = 1024


@dataclass(frozen=True)
class HeightResult:
    """What `height` wrote. `ground` is "dtm" or "estimated"; `tiles` counts a batch's rasters."""

    output: Path
    raster: Path | None
    report: Path | None
    tiles: int | None
    ground: str
    mean_m: float | None
    max_m: float | None
    seconds: float
    notes: list[str]

    def summary(self) -> str:
        """The result in a line."""
        ground = "the DTM" if self.ground == "dtm" else "the estimated ground"
        figures = f", mean {self.mean_m:.1f} m, highest {self.max_m:.1f} m" if self.max_m else ""
        return f"Height above {ground}{figures}: {self.output}"


def height(
    dsm: str | Path,
    output: str | Path,
    *,
    dtm: str | Path | None = None,
    **options: Unpack[SharedOptions],
) -> HeightResult:
    """Write height above ground, as float32 metres on the DSM's own grid.

    The ground is `dtm`, on any grid and CRS, or else is estimated from the DSM. `output` is a .tif,
    or a folder for the raster and a report. Bad input raises `InputError`.
    """
    started = time.monotonic()
    settings = Options(**options)
    given = Heights(dsm=dsm, dtm=dtm, unit=settings.height_unit)
    notes = settings.unused_scheduler
    settings = replace(settings, scheduler=None)
    tiles = batch_files(dsm, settings.declared)
    with open_job("height", output, settings, inputs=[dsm, dtm], stems=tiles, vectors=False) as job:
        sources = {job.raster: given} if job.raster else {}
        sources |= {job.tiles[stem]: each for stem, each in given.by_stem(tiles or ()).items()}
        if job.raster:
            layer = _open(given, job)
            notes = notes + layer.notes
            totals = _write(job.raster, layer, job)
        else:

            def write(stem: str) -> np.ndarray:
                return _write(job.tiles[stem], _open(sources[job.tiles[stem]], job), job)

            totals = np.concatenate(job.map_tiles(write))
        pixels = totals[:, 0].sum()
        mean = round(float(totals[:, 1].sum() / pixels), 3) if pixels else None
        highest = round(float(totals[:, 2].max()), 3) if pixels else None
        if job.report:
            _write_report(job, given, sources, {"mean_m": mean, "highest_m": highest}, notes)
    return HeightResult(
        output=job.output,
        raster=job.final(job.raster),
        report=job.final(job.report),
        tiles=len(job.tiles) or None,
        ground="dtm" if dtm else "estimated",
        mean_m=mean,
        max_m=highest,
        seconds=round(time.monotonic() - started, 2),
        notes=notes,
    )


def _open(heights: Heights, job: Job) -> AboveGround:
    assert heights.dsm is not None
    declared = job.options.declared
    surfaces = [surface_of(heights.dsm, declared)]
    grid = surfaces[0].grid
    if heights.dtm:
        surfaces.append(open_surface(heights.dtm, None, declared, grid))
    dsm, *dtm = in_unit(surfaces, heights.unit)
    return above_ground(dsm, dtm[0] if dtm else None, grid, job.work.folder)


def _write(path: Path, layer: AboveGround, job: Job) -> np.ndarray:
    """Write one raster. Gives each block's count of pixels, their sum and the highest."""
    grid = layer.grid
    scene = Scene(layer, aoi=open_aoi(job.options.aoi, grid))
    if not job.tiles:
        job.protect(scene.paths)
    windows, totals = scene.blocks(grid, BLOCK), {}

    def measure(window: Window) -> Patch:
        inputs, valid = scene.read(grid.window(window))
        metres = np.rint(inputs["image"] * _STEPS_PER_METRE) / _STEPS_PER_METRE
        return Patch(metres.view(np.uint8), valid)  # the store keeps bytes

    key = digest(__version__, scene.fingerprint)
    stored = store(job.work, key, grid, windows, measure, 4, "Measuring heights")

    def block(window: Window) -> np.ndarray:
        values, valid = stored.read_window(window)
        metres = values.view(np.float32)[..., 0]
        metres[~valid] = 0
        totals[window] = np.count_nonzero(valid), metres.sum(dtype=np.float64), metres.max()
        metres[~valid] = _BANDS.nodata
        advance()
        return metres

    with task("Writing the raster", len(windows)) as advance:
        write_cog(path, grid, windows, block, _BANDS, job.work.map)
    return np.reshape([totals[window] for window in windows], (-1, 3))


def _write_report(
    job: Job,
    given: Heights,
    sources: dict[Path, Heights],
    figures: dict[str, float | None],
    notes: list[str],
) -> None:
    from landtrace.report.job import write_report

    assert job.report is not None
    views = [
        View(_open(heights, job).top, open_raster(path), name=path.stem if job.tiles else "")
        for path, heights in list(sources.items())[:MAX_VIEWS]
    ]
    report = Report(
        "Height above ground",
        views,
        figures=figures,
        inputs={role: display_name(path) for role, path in given.files.items()},
        settings=job.options.given,
        notes=notes,
        tile_count=len(job.tiles) or None,
    )
    write_report(job.report, report, map=job.work.map)
