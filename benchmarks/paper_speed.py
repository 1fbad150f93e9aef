"""The papers' networks at full size, beside the same network in eager PyTorch.

    python benchmarks/paper_speed.py [NETWORK ...]

Ours is the whole process in INT8, with its start, compiling, reading and writing. Eager PyTorch is
the network alone: the mean of a few windows, times the number of windows in the scene. The last
column is a scene of half the side, to show that memory does not grow.
"""

from functools import partial
from pathlib import Path

import scenes
from harness import Bench, Command, child, main, row, timed
from random_models import PAPERS, paper_model

from landtrace.model.folder import open_model
from landtrace.predict.plan import BlendedAxis


def window_count(model: Path | str, side: int) -> float:
    """The windows in a scene; for a network that needs none, 512 px ones with no overlap."""
    card = open_model(model).card
    return len(BlendedAxis(side, card).starts()) ** 2 if card.blend else (side / 512) ** 2


def prediction(bench: Bench, model: Path, side: int) -> Command:
    card = open_model(model).card
    images = [scenes.potsdam(bench, side)] * (1 + (card.task == "change"))
    heights = ["--ndsm", scenes.potsdam_heights(bench, side, False)] * (card.height != "none")
    arguments = *images, *heights, "--bands", "red,green,blue", "--model", model
    return bench.job(card.task, *arguments, to="out.tif")


def compare(architecture: str, bench: Bench) -> None:
    model = paper_model(bench, architecture)
    ours, half = (timed(prediction(bench, model, side)) for side in (bench.size, bench.size // 2))
    windows = window_count(model, bench.size)
    eager = windows * float(timed(child("eager", model, "cpu", bench.repeats)).printed)
    ratio = f"{eager / ours.seconds:.1f}x"
    row(f"`{architecture}`", f"{windows:.0f}", f"{eager:.1f}", *ours.cells, ratio, half.cells[1])


if __name__ == "__main__":
    headings = "Network", "Windows", "Eager: seconds", "Ours", "Peak MB", "Faster", "MB at half"
    main(__doc__, {name: partial(compare, name) for name in PAPERS}, headings, size=2816)
