"""Whole processes on one scene, side by side with GeoDeep and with the limits.

    python benchmarks/speed.py [outputs] [geodeep] [avx2] [height]

Times are medians, so the compiled model is in its cache but for the one row that says otherwise.
`avx2` caps OpenVINO and OpenCV. GeoDeep's ONNX Runtime has no such setting, so it is not rerun.
"""

import tempfile
from functools import cache
from pathlib import Path
from statistics import median

import scenes
from harness import Bench, Command, Timing, child, landtrace, main, row, timed, typical

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "LANDTRACE_CACHE": str(Path(tempfile.gettempdir()) / "landtrace-avx2"),
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-ICL",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def _buildings(bench: Bench, env: dict[str, str] | None = None) -> Timing:
    image = scenes.town(bench, bench.size)
    return bench.median(bench.job("buildings", image, "--model", bench.model, to="out.tif"), env)


@cache
def _raster(bench: Bench) -> Timing:
    return _buildings(bench)


def _compare(name: str, timing: Timing, base: Timing, of: str = "the raster") -> None:
    row(name, *timing.cells, f"{timing.seconds / base.seconds:.2f}x {of}")


def _in_turns[Name](
    bench: Bench, commands: dict[Name, Command], env: dict[str, str] | None = None
) -> dict[Name, list[Timing]]:
    """Each command's runs. A machine whose pace drifts then slows them all alike."""
    rounds = [{n: timed(each, env) for n, each in commands.items()} for _ in range(bench.repeats)]
    return {name: [each[name] for each in rounds] for name in commands}


def _outputs(bench: Bench, env: dict[str, str] | None = None, cap: str = "") -> Timing:
    """Print each output beside the raster, whose timing is returned."""
    image, later = scenes.town(bench, bench.size), scenes.later_town(bench, bench.size)
    model = "--model", bench.model
    limits = {
        "Decoding alone, with rasterio": child("decode", image, bench.threads),
        "The network alone": child("network", bench.model, bench.size**2 / 1e6, bench.threads),
    }
    outputs = {"a raster": "out.tif", "a GeoPackage": "out.gpkg", "a folder": "out"}
    jobs = {
        f"`buildings` to {name}": bench.job("buildings", image, *model, to=to)
        for name, to in outputs.items()
    }
    jobs["`change` to a raster"] = bench.job("change", image, later, *model, to="change.tif")
    runs = _in_turns(bench, limits | jobs, env)
    alone = {name: median(float(each.printed) for each in runs[name]) for name in limits}
    for name, seconds in alone.items():
        row(name + cap, f"{seconds:.2f}", "", "")
    (name, raster), *others = ((n, typical(runs[n])) for n in jobs)
    _compare(name + cap, raster, Timing(sum(alone.values()), 0), "those two")
    for name, timing in others:
        _compare(name + cap, timing, raster)
    return raster


def outputs(bench: Bench) -> None:
    raster = _outputs(bench)
    first = _buildings(bench, {"LANDTRACE_CACHE": ""})
    _compare("`buildings` to a raster, compiling the model", first, raster)
    row("`--help`", *bench.median(landtrace("--help")).cells, "")


def avx2(bench: Bench) -> None:
    _outputs(bench, AVX2, ", AVX2")


def geodeep(bench: Bench) -> None:
    from random_models import peer_unet

    image, ours = scenes.town(bench, bench.size), bench.folder / "exported.onnx"
    timed(landtrace("export", bench.model, "-o", ours, "--overwrite"))
    for name, graph in {"U-Net/ResNet-34": peer_unet(bench), "our export": ours}.items():
        timing = timed(child("geodeep", image, graph, bench.output("out.tif"), bench.threads))
        _compare(f"GeoDeep with {name}", timing, _raster(bench))


def height(bench: Bench) -> None:
    jobs = {
        kind: bench.job(*scenes.landcover_job(bench, bench.size, kind), to=f"{kind}.tif")
        for kind in (None, "ndsm", "dsm")
    }
    timings = {kind: typical(runs) for kind, runs in _in_turns(bench, jobs).items()}
    plain = timings.pop(None)
    row("`landcover`, a model without height", *plain.cells, "")
    for kind, timing in timings.items():
        _compare(f"`landcover --{kind}`", timing, plain, "that without")


if __name__ == "__main__":
    parts = {"outputs": outputs, "geodeep": geodeep, "avx2": avx2, "height": height}
    main(__doc__, parts, ("What", "Seconds", "Peak MB", "Ratio"))
