"""Programs that the speed scripts run in fresh processes. Each imports only what it needs."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def geodeep(image: str, graph: str, output: str, threads: str) -> None:
    """GeoDeep to a class raster. Its own writer fails on JPEG input, so this writes the mask."""
    import geodeep
    import rasterio

    mask = geodeep.run(image, graph, max_threads=int(threads))
    with rasterio.open(image) as source:
        profile = source.meta | {"count": 1, "tiled": True, "compress": "deflate"}
    with rasterio.open(output, "w", **profile) as dataset:
        dataset.write(mask, 1)


def decode(image: str, threads: str) -> None:
    """Print the seconds that decoding every pixel once takes on these threads."""
    from pathlib import Path

    import rasterio

    files = sorted(Path(image).iterdir()) if Path(image).is_dir() else [image]
    count = int(threads)

    def share(turn: int) -> None:
        for file in files[turn::count] if len(files) > 1 else files:
            with rasterio.open(file) as dataset:
                tiles = [window for _, window in dataset.block_windows(1)]
                for window in tiles[turn::count] if len(files) == 1 else [None]:
                    dataset.read(window=window)

    with rasterio.Env(GDAL_CACHEMAX=32 << 20, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        print(_seconds(share, range(count), count))


def network(model: str, megapixels: str, threads: str) -> None:
    """Print the seconds that the compiled network takes over so many pixels, with no margins."""
    from dataclasses import replace

    import numpy as np

    from landtrace.model.backends import choose_runtime, load
    from landtrace.model.folder import open_model

    opened, count, side = open_model(model), int(threads), 2176
    runtime = replace(choose_runtime(opened, "cpu", "auto"), shape=(side, side))  # its fastest
    backend = load(opened, runtime, count, count)
    tile = {"image": np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)}
    tiles = float(megapixels) * 1e6 / side**2
    runs = count * min(6, max(1, round(tiles / count)))
    _seconds(backend, [tile] * count, count)
    print(_seconds(backend, [tile] * runs, count) * tiles / runs)


def eager(model: str, device: str, windows: str) -> None:
    """Print the seconds that eager PyTorch takes for a window in float32, one at a time."""
    import torch

    from landtrace.model.folder import open_model
    from landtrace.nets.stored import load_network
    from landtrace.training.export import Probabilities

    opened = open_model(model)
    card = opened.card
    run = Probabilities(load_network(opened), card).eval().to(device)
    side = card.window if card.blend else 512
    inputs = [torch.rand(1, channels, side, side) * 255 for channels in card.inputs.values()]
    times = []
    with torch.inference_mode():
        for _ in range(1 + int(windows)):
            started = time.perf_counter()
            run(*(each.to(device) for each in inputs)).cpu()
            times.append(time.perf_counter() - started)
    print(sum(times[1:]) / int(windows))


def call(name: str, arguments: str, keywords: str) -> None:
    """Print the seconds of two calls of a Python function. The first includes its imports."""
    import landtrace

    def once(_: int) -> None:
        getattr(landtrace, name)(*json.loads(arguments), **json.loads(keywords))

    print(json.dumps([_seconds(once, [turn], 0) for turn in range(2)]))


def _seconds(function, items, threads: int) -> float:
    with ThreadPoolExecutor(threads or 1) as pool:
        started = time.perf_counter()
        list((pool.map if threads else map)(function, items))
        return time.perf_counter() - started


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
