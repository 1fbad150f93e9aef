"""Whole processes on one scene, side by side with GeoDeep and with the limits.

    python benchmarks/speed.py [outputs] [geodeep] [avx2] [height]

Times are medians, so the compiled model is in its cache but for the one row that says otherwise.
`avx2` caps OpenVINO and OpenCV. GeoDeep's ONNX Runtime has no such setting, so it is not rerun.
"""

import tempfile
from functools import cache
from pathlib import Path

import scenes
from harness import Bench, Timing, child, landtrace, main, row, timed

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "LANDTRACE_CACHE": str(Path(tempfile.gettempdir()) / "landtrace-avx2"),
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-ICL",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def _buildings(bench: Bench, to: str, env: dict[str, str] | None = None) -> Timing:
    image = scenes.town(bench, bench.size)
    return bench.median(bench.job("buildings", image, "--model", bench.model, to=to), env)


@cache
def _raster(bench: Bench) -> Timing:
    return _buildings(bench, "out.tif")


def _compare(name: str, timing: Timing, base: Timing, of: str = "the raster") -> None:
    row(name, *timing.cells, f"{timing.seconds / base.seconds:.2f}x {of}")


def _outputs(
    bench: Bench, raster: Timing, env: dict[str, str] | None = None, cap: str = ""
) -> None:
    image, later = scenes.town(bench, bench.size), scenes.later_town(bench, bench.size)
    decoding = float(timed(child("decode", image, bench.threads), env).printed)
    megapixels = bench.size**2 / 1e6
    network = float(timed(child("network", bench.model, megapixels, bench.threads), env).printed)
    row(f"Decoding alone, with rasterio{cap}", f"{decoding:.2f}", "", "")
    row(f"The network alone{cap}", f"{network:.2f}", "", "")
    _compare(f"`buildings` to a raster{cap}", raster, Timing(decoding + network, 0), "those two")
    for name, to in {"a GeoPackage": "out.gpkg", "a folder": "out"}.items():
        _compare(f"`buildings` to {name}{cap}", _buildings(bench, to, env), raster)
    change = bench.job("change", image, later, "--model", bench.model, to="out.tif")
    _compare(f"`change` to a raster{cap}", bench.median(change, env), raster)


def outputs(bench: Bench) -> None:
    _outputs(bench, _raster(bench))
    first = _buildings(bench, "out.tif", {"LANDTRACE_CACHE": ""})
    _compare("`buildings` to a raster, compiling the model", first, _raster(bench))
    row("`--help`", *bench.median(landtrace("--help")).cells, "")


def avx2(bench: Bench) -> None:
    _outputs(bench, _buildings(bench, "out.tif", AVX2), AVX2, ", AVX2")


def geodeep(bench: Bench) -> None:
    from random_models import peer_unet

    image, ours = scenes.town(bench, bench.size), bench.folder / "exported.onnx"
    timed(landtrace("export", bench.model, "-o", ours, "--overwrite"))
    for name, graph in {"U-Net/ResNet-34": peer_unet(bench), "our export": ours}.items():
        timing = timed(child("geodeep", image, graph, bench.output("out.tif"), bench.threads))
        _compare(f"GeoDeep with {name}", timing, _raster(bench))


def height(bench: Bench) -> None:
    def run(heights: str | None) -> Timing:
        arguments = scenes.landcover_job(bench, bench.size, heights)
        return bench.median(bench.job(*arguments, to="out.tif"))

    plain = run(None)
    row("`landcover`, a model without height", *plain.cells, "")
    for kind in ("ndsm", "dsm"):
        _compare(f"`landcover --{kind}`", run(kind), plain, "that without")


if __name__ == "__main__":
    parts = {"outputs": outputs, "geodeep": geodeep, "avx2": avx2, "height": height}
    main(__doc__, parts, ("What", "Seconds", "Peak MB", "Ratio"))
