"""Every command and Python function on a small input, and the jobs on awkward ones.

    python benchmarks/commands.py [small] [awkward] [awkward-jobs]

scaling.py has the large inputs. A Python function is called twice in one fresh process.
"""

import json

import scenes
from harness import Bench, child, landtrace, main, row, table, timed

from landtrace.model.folder import open_model
from landtrace.scene.source import open_raster

SMALL = 1024


def _small_calls(bench: Bench) -> dict[str, tuple[list[object], str | None, dict[str, object]]]:
    """Each function's arguments, the name of its output and its keywords."""
    image, later = scenes.town(bench, SMALL), scenes.later_town(bench, SMALL)
    layer, model = scenes.mapped(bench, SMALL, ".gpkg"), {"model": bench.model}
    landcover = {"model": scenes.landcover_model(bench, False)}
    fitting = {"labels": layer, "steps": 10, "numerics": "float"}
    return {
        "demo": ([], "demo", {}),
        "buildings": ([image], "out.gpkg", model),
        "landcover": ([scenes.potsdam(bench, SMALL)], "out.gpkg", landcover),
        "change": ([image, later], "out.gpkg", model),
        "update": ([layer, later], "out.gpkg", model),
        "height": ([scenes.potsdam_heights(bench, SMALL, True)], "out.tif", {}),
        "evaluate": ([scenes.mapped(bench, SMALL, ".tif"), layer], None, {}),
        "inspect": ([image], None, {}),
        "export": ([bench.model], "out.onnx", {}),
        "train": (["buildings", image], "model", fitting),
    }


def small(bench: Bench) -> None:
    calls = _small_calls(bench)
    table(f"On {SMALL} px", "Command: seconds", "Peak MB", "First Python call", "Second")
    for name, (arguments, output, keywords) in calls.items():
        target = [bench.output(output)] if output else []
        flags = [word for key, value in keywords.items() for word in (f"--{key}", value)]
        dash = ["-o"] if output and arguments else []
        command = timed(landtrace(name, *arguments, *dash, *target, *flags))
        keywords = keywords | ({"overwrite": True} if output else {})
        texts = (json.dumps(each, default=str) for each in ([*arguments, *target], keywords))
        seconds = json.loads(timed(child("call", name, *texts)).printed.splitlines()[-1])
        row(f"`{name}`", *command.cells, *(f"{each:.2f}" for each in seconds))


def _awkward_scenes(bench: Bench) -> dict[str, object]:
    makers = {
        "5 cm": scenes.fine_town,
        "16 bits, LZW": scenes.deep_town,
        "Degrees": scenes.town_in_degrees,
        "Dense slum": scenes.slum,
    }
    return {name: make(bench, bench.size) for name, make in makers.items()}


def awkward(bench: Bench) -> None:
    images, count = _awkward_scenes(bench), scenes.tile_count(bench)
    tiles = scenes.plain_tiles(bench, count)
    metres = open_model(bench.model).card.pixel_size_m
    per_pixel = float(timed(child("network", bench.model, 40, bench.threads)).printed) / 40e6
    limits = "Decoding alone", "Network alone"
    table("`buildings` on", *limits, "Raster: seconds", "Peak MB", "GeoPackage: seconds", "Peak MB")

    def report(name: str, image: object, pixels: int, outputs: list[str], *flags: object) -> None:
        decoding = float(timed(child("decode", image, bench.threads)).printed)
        arguments = "buildings", image, "--model", bench.model, *flags
        cells = [cell for to in outputs for cell in timed(bench.job(*arguments, to=to)).cells]
        row(name, f"{decoding:.2f}", f"{per_pixel * pixels:.2f}", *[*cells, "", ""][:4])

    for name, image in images.items():
        grid = open_raster(image).grid.at_resolution(metres)
        report(name, image, grid.width * grid.height, ["out.tif", "out.gpkg"])
    size = "--pixel-size", scenes.resolution(bench)
    report(f"{count:,} tiles of 256 px", tiles, count * 256**2, ["out"], *size)


def awkward_jobs(bench: Bench) -> None:
    images, model = _awkward_scenes(bench), ("--model", bench.model)
    tag = f"{bench.size}-{open_model(bench.model).fingerprint[:8]}"
    slum, later = images["Dense slum"], scenes.later_town(bench, bench.size)
    shacks = scenes.product(bench, f"slum-{tag}.gpkg", "buildings", slum, *model)
    dsm = scenes.potsdam_heights(bench, bench.size, absolute=True)
    jobs = {
        "`change`, 16 bits to 8": ["change", images["16 bits, LZW"], later, *model],
        "`update`, dense slum": ["update", shacks, slum, *model],
        "`buildings --dsm`, at another resolution": ["buildings", slum, "--dsm", dsm, *model],
    }
    table("Awkward job", "Seconds", "Peak MB")
    for name, arguments in jobs.items():
        row(name, *timed(bench.job(*arguments, to="out.gpkg")).cells)
    row("`evaluate`, two dense layers", *timed(landtrace("evaluate", shacks, shacks)).cells)
    tiles = scenes.plain_tiles(bench, scenes.tile_count(bench))
    row("`inspect`, the folder of tiles", *timed(landtrace("inspect", tiles)).cells)


if __name__ == "__main__":
    main(__doc__, {"small": small, "awkward": awkward, "awkward-jobs": awkward_jobs})
