"""What a kill costs, and whether it can spoil a result.

    python benchmarks/resume.py [rerun] [kills]

`kills` needs no quiet machine. It kills a folder output at 50 seeded moments, on a scene of 0.45
times the usual side. Each run goes on from the last one's work; after three kills one is left to
finish. Whatever has the output's name is compared with an undisturbed run.
"""

import random
import shutil
import statistics
import subprocess
from pathlib import Path

import pyogrio
import scenes
from harness import Bench, Command, main, row, timed

KILLS = 50


def _kill_after(seconds: float, command: Command) -> bool:
    """Whether the command was still running, and so was killed."""
    with subprocess.Popen([str(word) for word in command]) as process:
        try:
            if process.wait(seconds):
                raise RuntimeError(f"A resumed run failed: {command}")
        except subprocess.TimeoutExpired:
            process.kill()
            return True
    return False


def _content(path: Path) -> object:
    """What must not differ between runs. A GeoPackage and a report also hold the time."""
    if path.suffix == ".gpkg":
        return pyogrio.read_arrow(path)[1]
    return path.read_bytes() if path.suffix == ".tif" else "</html>" in path.read_text()


def rerun(bench: Bench) -> None:
    image, output = scenes.town(bench, bench.size), bench.output("out.tif")
    command = bench.job("buildings", image, "--model", bench.model, to=output)
    whole, expected, reruns = bench.median(command), _content(output), []
    for _ in range(bench.repeats):
        output.unlink()
        _kill_after(0.65 * whole.seconds, command)
        reruns.append(timed(command).seconds)
        if _content(output) != expected:
            raise RuntimeError("The resumed raster differs.")
    seconds = statistics.median(reruns)
    row("A whole run", f"{whole.seconds:.2f} s")
    row("The rerun after a kill at 65%", f"{seconds:.2f} s, {seconds / whole.seconds:.0%} of it")


def kills(bench: Bench) -> None:
    image, output = scenes.town(bench, bench.size * 9 // 20), bench.output("out")
    command = bench.job("buildings", image, "--model", bench.model, to=output)
    seconds = timed(command).seconds
    names = "buildings.tif", "buildings.gpkg", "report.html"
    expected = {name: _content(output / name) for name in names}
    shutil.rmtree(output)
    moments = random.Random(0)
    killed = finished = wrong = 0
    while killed < KILLS:
        killed += _kill_after(moments.uniform(0, seconds), command)
        if not output.exists() and (killed % 3 == 0 or killed == KILLS):
            timed(command)
        if output.exists():
            finished += 1
            wrong += any(_content(output / name) != expected[name] for name in names)
            shutil.rmtree(output)
    row(f"Outputs after {killed} kills", f"{finished}, of which {wrong} differ or are incomplete")
    if wrong:
        raise RuntimeError("A kill changed a result.")


if __name__ == "__main__":
    main(__doc__, {"rerun": rerun, "kills": kills}, ("What", "Result"))
