"""Each job's time and memory on the usual scene and on one ten times as large.

    python benchmarks/scaling.py [JOB ...]

`train` fits a few steps to one scene with its footprints, so its time is not for each pixel.
"""

from collections.abc import Callable
from functools import partial

import scenes
from harness import Bench, Command, landtrace, main, row, timed


def buildings(bench: Bench, side: int) -> Command:
    return bench.job("buildings", scenes.town(bench, side), "--model", bench.model, to="out.gpkg")


def landcover(bench: Bench, side: int) -> Command:
    return bench.job(*scenes.landcover_job(bench, side, None), to="out.gpkg")


def change(bench: Bench, side: int) -> Command:
    dates = scenes.town(bench, side), scenes.later_town(bench, side)
    return bench.job("change", *dates, "--model", bench.model, to="out.gpkg")


def update(bench: Bench, side: int) -> Command:
    inputs = scenes.mapped(bench, side, ".gpkg"), scenes.later_town(bench, side)
    return bench.job("update", *inputs, "--model", bench.model, to="out.gpkg")


def height(bench: Bench, side: int) -> Command:
    return bench.job("height", scenes.potsdam_heights(bench, side, absolute=True), to="out.tif")


def evaluate(bench: Bench, side: int) -> Command:
    both = (scenes.mapped(bench, side, suffix) for suffix in (".tif", ".gpkg"))
    return landtrace("evaluate", *both, "--threads", bench.threads, "--quiet")


def train(bench: Bench, side: int) -> Command:
    data = scenes.town(bench, side), "--labels", scenes.mapped(bench, side, ".gpkg")
    fitting = "--from", bench.model, "--steps", 10, "--numerics", "float"
    return bench.job("train", "buildings", *data, *fitting, to="model")


JOBS = [buildings, landcover, change, update, height, evaluate, train]


def compare(job: Callable[[Bench, int], Command], bench: Bench) -> None:
    usual, large = (timed(job(bench, side)) for side in (bench.size, bench.large))
    pace = large.seconds / usual.seconds * (bench.size / bench.large) ** 2
    growth = large.megabytes / usual.megabytes
    row(f"`{job.__name__}`", *usual.cells, *large.cells, f"{pace:.2f}x", f"{growth:.2f}x")


if __name__ == "__main__":
    sizes = "Usual: seconds", "Peak MB", "Large: seconds", "Peak MB"
    headings = "Job", *sizes, "Time per pixel", "Memory"
    main(__doc__, {job.__name__: partial(compare, job) for job in JOBS}, headings)
