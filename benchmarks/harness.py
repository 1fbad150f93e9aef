"""What the speed scripts share: their options, timed fresh processes, and Markdown rows."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

HERE = Path(__file__).parent
Command = Sequence[object]

# A child's peak memory starts from its parent's, so a small process stands between the two.
_STOPWATCH = """
import json, os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print("\\n" + json.dumps([time.perf_counter() - started, peak / 1e6]))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Timing:
    """A process's wall time, its peak resident memory and what it printed."""

    seconds: float
    megabytes: float
    printed: str = ""

    @property
    def cells(self) -> tuple[str, str]:
        return f"{self.seconds:.2f}", f"{self.megabytes:.0f}"


@dataclass(frozen=True)
class Bench:
    """The options of a run. `folder` keeps scenes and models between runs."""

    folder: Path
    data: Path
    model: str
    size: int
    large: int
    threads: int
    repeats: int

    def output(self, name: str) -> Path:
        """A path that is free, as is everything else in its folder."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir()
        return self.folder / "out" / name

    def job(self, *arguments: object, to: str | Path) -> Command:
        """A landtrace command that writes `to`: a path, or a name in the scratch folder."""
        output = self.output(to) if isinstance(to, str) else to
        shared = "--threads", self.threads, "--overwrite", "--quiet"
        return landtrace(*arguments, "-o", output, *shared)

    def median(self, command: Command, env: Mapping[str, str] | None = None) -> Timing:
        """The typical timing of `repeats` runs."""
        return typical([timed(command, env) for _ in range(self.repeats)])


def typical(runs: Sequence[Timing]) -> Timing:
    """The median time and the highest memory."""
    seconds = statistics.median(run.seconds for run in runs)
    return Timing(seconds, max(run.megabytes for run in runs), runs[-1].printed)


def landtrace(*arguments: object) -> Command:
    """The command line's own entry point."""
    return [sys.executable, "-m", "landtrace", *arguments]


def child(program: str, *arguments: object) -> Command:
    """One of the programs in children.py."""
    return [sys.executable, HERE / "children.py", program, *arguments]


def timed(command: Command, env: Mapping[str, str] | None = None) -> Timing:
    """Run a command in a fresh process. If it fails, so does the benchmark."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-S", "-c", _STOPWATCH, *words],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    printed, _, figures = done.stdout.rstrip().rpartition("\n")
    return Timing(*json.loads(figures), printed.strip())


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings: str) -> None:
    """Start a Markdown table."""
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def main(
    description: str,
    parts: Mapping[str, Callable[[Bench], None]],
    headings: Sequence[str] = (),
    size: int = 10240,
) -> None:
    """Run the parts named on the command line, or all. One that fails does not stop the rest."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: all")
    add("--folder", type=Path, default=Path(tempfile.gettempdir()) / "landtrace-benchmarks")
    add("--data", type=Path, default=HERE.resolve().parents[1] / "shared" / "data")
    add("--model", default="buildings", help="the building model")
    add("--size", type=int, default=size, help="the side of the usual scene, in pixels")
    add("--large", type=int, default=32768, help="the side of the large scene")
    add("--threads", type=int, default=2)
    add("--repeats", type=int, default=3, help="runs of the short commands that ratios rest on")
    options = vars(parser.parse_args())
    names = options.pop("parts") or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    bench = Bench(**options)
    bench.folder.mkdir(parents=True, exist_ok=True)
    if hasattr(os, "sched_setaffinity"):  # children inherit it, whatever their own settings
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: bench.threads])
    if headings:
        table(*headings)
    failures = []
    for name in names:
        try:
            parts[name](bench)
        except RuntimeError as error:
            failures.append(f"{name}: {error}")
    shutil.rmtree(bench.folder / "out", ignore_errors=True)
    sys.exit("\n".join(failures) or None)
