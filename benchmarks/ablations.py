"""Train each paper's central ablation with two seeds, and print whether its ordering holds.

    python benchmarks/ablations.py --data ../shared/data --device cuda --jobs 6 --steps 600

Every run has the everyday recipe, the same number of steps and an ImageNet ResNet-18 where it has
a ResNet. It is scored on the `val/` folder of its data. Results are written as each run ends, and
runs that `--out` already holds are not repeated. `--only` picks comparisons.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

SEEDS = (0, 1)


class Comparison(NamedTuple):
    """Networks that train on one data set. The paper's own comes first."""

    task: str
    folder: str
    score: str
    networks: list[tuple[str, dict[str, Any]]]
    settings: dict[str, Any]


COMPARISONS = {
    "mab": Comparison(
        "landcover",
        "potsdam",
        "miou",
        [("msfafnet", {"depth": 18}), ("msfafnet", {"depth": 18, "fusion": "add"})],
        {},
    ),
    "gcam": Comparison(
        "landcover",
        "gid",
        "miou",
        [("eusa", {"depth": 18}), ("eusa", {"depth": 18, "context": "none"})],
        {"pixel_size": 4},
    ),
    "mdnnet": Comparison(
        "buildings",
        "buildings",
        "iou",
        [("mdnnet", {"depth": 18}), ("fcn", {"depth": 18})],
        {"pixel_size": 0.3},
    ),
    "multires": Comparison(
        "change",
        "levir",
        "f1",
        [("dsnet", {}), ("dsnet", {"blocks": "plain"})],
        {"pixel_size": 0.5},
    ),
}


def train(run: dict[str, Any], data: Path, device: str) -> dict[str, Any]:
    """One training, in a process of its own."""
    import landtrace

    comparison = COMPARISONS[run["comparison"]]
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        result = landtrace.train(
            comparison.task,
            data / comparison.folder,
            Path(folder) / "model",
            **{name: run[name] for name in ("arch", "options", "steps", "seed", "batch", "crop")},
            **comparison.settings,
            device=device,
            threads=int(os.environ["OMP_NUM_THREADS"]),
            numerics="float",
            quiet=True,
        )
    seconds = round(time.monotonic() - start)
    return {"run": run, "seconds": seconds, "start": result.started_from, "scores": result.scores}


def print_table(results: list[dict[str, Any]], steps: int) -> None:
    """Each network's scores by seed, and how far it lies behind the paper's own network."""
    print("\n| Data | Network | Score | Seeds | Mean | Spread | Behind the first |")
    print("|---" * 7 + "|")
    for name, comparison in COMPARISONS.items():
        first = None
        for arch, options in comparison.networks:
            wanted = {"comparison": name, "arch": arch, "options": options, "steps": steps}
            scores = [
                result["scores"][comparison.score]
                for result in sorted(results, key=lambda result: result["run"]["seed"])
                if wanted.items() <= result["run"].items()
            ]
            if not scores:
                break
            mean = statistics.mean(scores)
            first = mean if first is None else first
            label = " ".join([arch, *(f"{key}={value}" for key, value in options.items())])
            print(
                f"| {comparison.folder} | `{label}` | {comparison.score} "
                f"| {', '.join(f'{score:.3f}' for score in scores)} | {mean:.3f} "
                f"| {max(scores) - min(scores):.3f} | {first - mean:+.3f} |"
            )


def main() -> None:
    """Run what is still missing, then print the table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="holds potsdam, gid, ...")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at once")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--threads", type=int, help="for each training; by default all are shared")
    parser.add_argument("--out", type=Path, default=Path("ablations.json"))
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    arguments = parser.parse_args()

    results = json.loads(arguments.out.read_text()) if arguments.out.exists() else []
    budget = {name: getattr(arguments, name) for name in ("steps", "batch", "crop")}
    runs = [
        {"comparison": name, "arch": arch, "options": options, "seed": s, **budget}
        for s in SEEDS  # one seed of everything first, in case the time runs out
        for name in arguments.only
        for arch, options in COMPARISONS[name].networks
    ]
    runs = [run for run in runs if run not in [result["run"] for result in results]]
    threads = arguments.threads or max(1, (os.cpu_count() or 1) // arguments.jobs)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    failures = 0
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        started = {pool.submit(train, run, arguments.data, arguments.device): run for run in runs}
        for future in as_completed(started):
            if error := future.exception():
                failures += 1
                print(f"{started[future]} failed: {error!r}", flush=True)
                continue
            results.append(future.result())
            arguments.out.write_text(json.dumps(results, indent=1))
            print(*list(results[-1].values())[:-1], flush=True)
    print_table(results, arguments.steps)
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
