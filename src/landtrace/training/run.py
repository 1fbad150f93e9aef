"""One training run, from a designed network to a model folder with its report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from landtrace.errors import InputError
from landtrace.model.card import ModelCard
from landtrace.model.folder import Model
from landtrace.nets.base import Network
from landtrace.nets.stored import load_network
from landtrace.report.content import TrainingReport
from landtrace.report.training import write_training_report
from landtrace.training import hardware
from landtrace.training.dataset import Example
from landtrace.training.export import halve_storage
from landtrace.training.finish import finish, try_int8, with_card
from landtrace.training.fit import Budget, Fitter, History, fit
from landtrace.training.recipes import Recipe
from landtrace.training.sampling import Crops, Pool
from landtrace.training.validation import Validation

REPORT_FILE = "report.html"
_CACHE_MB = 120
_CACHE_SHARE = 1 / 8
_MOST_VALIDATED = 1000


@dataclass(frozen=True)
class Run:
    """All that a run needs. With neither `steps` nor `minutes`, the recipe's length holds."""

    network: Network
    card: ModelCard
    recipe: Recipe
    pools: Sequence[Pool]
    val: Sequence[Example]
    steps: int | None = None
    minutes: float | None = None
    teacher: Model | None = None
    seed: int = 0
    device: str = "auto"
    processes: int = 1
    threads: int = 1
    memory_mb: float | None = None
    int8: bool = True
    half: bool = False
    """Whether to store kernels in 16 bits, which halves the folder."""

    def execute(self, folder: Path, checkpoint: Path, inputs: Mapping[str, object]) -> Model:
        """Fit, going on from `checkpoint` if it exists, and write the model into `folder`."""
        cache_mb = self.memory_mb * _CACHE_SHARE if self.memory_mb else _CACHE_MB
        crops = Crops(self.pools, self.card, self.recipe, self.seed, cache_mb)
        budget = self._budget(crops)
        val = self.val[:: math.ceil(len(self.val) / _MOST_VALIDATED)]
        teacher = load_network(self.teacher) if self.teacher else None
        history = fit(Fitter(self.network, crops, val, budget, checkpoint, teacher))
        model, validation = finish(self.network.to(budget.device), crops, val, folder, self.half)
        model = with_card(model, training=self.card.training | self._facts(history, budget))
        if self.int8:
            model = try_int8(model, crops, val, validation, self.threads)
        if self.half:  # only now, as NNCF cannot read such a graph
            halve_storage(model.graph(int8=False))
        write_training_report(folder / REPORT_FILE, _report(model, history, validation, inputs))
        return model

    def _budget(self, crops: Crops) -> Budget:
        recipe, device = self.recipe, hardware.choose_device(self.device, self.processes)
        epoch = math.ceil(crops.pixels / (recipe.batch * recipe.crop**2))
        steps = (
            self.steps if self.steps is not None else recipe.steps or epoch * (recipe.epochs or 0)
        )
        memory_mb = hardware.spare_memory_mb(device)
        if device.type == "cpu":
            memory_mb = (self.memory_mb or memory_mb) * (1 - _CACHE_SHARE) / self.processes
            memory_mb -= hardware.LIBRARIES_MB
        needs = hardware.batch_memory_mb(self.network, self.card, recipe.batch // self.processes)
        at_once = max((size for size in needs if needs[size] <= memory_mb), default=min(needs))
        if self.memory_mb and device.type == "cpu" and needs[at_once] > memory_mb:
            least = (needs[at_once] + hardware.LIBRARIES_MB) * self.processes / (1 - _CACHE_SHARE)
            raise InputError(
                f"--memory {self.memory_mb:.0f}MB is too little to train in: PyTorch alone takes "
                f"most of {hardware.LIBRARIES_MB}MB. Give at least {least + 1:.0f}MB."
            )
        seconds = 60 * self.minutes if self.minutes else None
        return Budget(steps, seconds, device, self.processes, self.threads, at_once)

    def _facts(self, history: History, budget: Budget) -> dict[str, object]:
        return {
            "examples": sum(len(pool.examples) for pool in self.pools),
            "validation_examples": len(self.val),
            "steps": history.steps,
            "seconds": round(history.seconds, 1),
            "seconds_waiting_for_data": round(history.waited_seconds, 1),
            "device": budget.device.type,
            "precision": hardware.precision(budget.device),
            "seed": self.seed,
            "recipe": asdict(self.recipe),
        }


def _report(
    model: Model, history: History, validation: Validation, inputs: Mapping[str, object]
) -> TrainingReport:
    card = model.card
    checks = [*history.checks, (history.steps, card.scores["iou"] or 0)]
    shown_elsewhere = {"classes", "iou"} if card.task == "landcover" else {"classes"}
    return TrainingReport(
        card,
        card.classes,
        {"Training loss": history.losses, "Validation IoU (a sample, and last of all)": checks},
        validation.confusion.counts,
        validation.worst,
        figures={name: value for name, value in card.scores.items() if name not in shown_elsewhere},
        inputs=inputs,
        settings=card.training["recipe"],
        notes=card.limitations,
    )
