"""The fitting loop, on Lightning: a schedule that follows steps or the clock, and checkpoints."""

import logging
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from landtrace import progress
from landtrace.errors import InputError
from landtrace.nets.base import Network
from landtrace.training import hardware
from landtrace.training.borders import HiddenBorders
from landtrace.training.checkpoints import WholeCheckpoints, read_checkpoint
from landtrace.training.dataset import Example
from landtrace.training.losses import label_loss, teacher_loss
from landtrace.training.optimisers import make_optimiser, norm_momentum, rate_factor
from landtrace.training.processes import ending_as_one
from landtrace.training.sampling import Crops
from landtrace.training.validation import headline, torch_runner, validate

CHECKPOINT_INTERVAL_S = 30.0
_CURVE_POINTS = 200
_CHECK_EXAMPLES = 12
_LABELS_BESIDE_TEACHER = 0.3
# Checks and checkpoints each wait this many times their own duration, so they cost little.
_REST = 40


@dataclass(frozen=True)
class Budget:
    """How long to fit, and on what. `seconds`, if set, holds in place of `steps`."""

    steps: int
    seconds: float | None
    device: torch.device
    processes: int
    threads: int
    crops_at_once: int


@dataclass
class History:
    """How far a run has come."""

    steps: int = 0
    seconds: float = 0.0
    waited_seconds: float = 0.0
    losses: list[tuple[int, float]] = field(default_factory=list)
    checks: list[tuple[int, float]] = field(default_factory=list)


class Fitter(lightning.LightningModule):
    """Fits a network to crops, and perhaps to a teacher's answers on them."""

    def __init__(
        self,
        network: Network,
        crops: Crops,
        val: Sequence[Example],
        budget: Budget,
        checkpoint: Path,
        teacher: Network | None,
    ) -> None:
        super().__init__()
        self.network = network
        self.crops = crops
        self.val = val[:: max(1, len(val) // _CHECK_EXAMPLES)]
        self.budget = budget
        self.checkpoint = checkpoint
        self.teachers = [teacher] if teacher else []  # a list keeps it out of the checkpoint
        self.quiet = progress.is_quiet()  # other processes do not inherit it
        self.norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
        self.history = History()
        self.done = 0.0
        self.parts = max(1, crops.recipe.batch // (budget.crops_at_once * budget.processes))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _hush_lightning()  # in each other process, as it starts

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimiser(self.network, self.crops.recipe)

    def train_dataloader(self) -> Any:
        return _Batches(self)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        return hardware.to_tensors(batch, device)

    def on_train_start(self) -> None:
        torch.set_num_threads(max(1, self.budget.threads // self.budget.processes))
        for teacher in self.teachers:
            teacher.eval().to(self.device)
        self.started = time.monotonic() - self.history.seconds
        self.next_check = self.next_checkpoint = self.history.seconds
        self.recent: list[Tensor] = []
        self.bar = ExitStack()
        self.bar.enter_context(progress.quietly(self.quiet or not self.trainer.is_global_zero))
        self.advance = self.bar.enter_context(progress.task("Fitting", 1))
        self._follow_schedule()

    def training_step(self, batch: dict[str, Tensor], _: int) -> Tensor:
        card, dice = self.crops.card, self.crops.recipe.dice
        inputs = {name: batch[name] for name in card.inputs}
        with (
            hardware.SharedBatchNorm() if self.budget.processes > 1 else nullcontext(),
            hardware.DepthwiseInFloat() if self.device.type == "cpu" else nullcontext(),
            nullcontext() if card.blend else HiddenBorders(card, len(batch["image"])),
        ):
            outputs = self.network.supervised_logits(**inputs)
        loss = torch.stack([label_loss(each, batch, card, dice) for each in outputs]).sum()
        for teacher in self.teachers:
            with torch.no_grad():
                taught = teacher.logits(**inputs)
            loss = _LABELS_BESIDE_TEACHER * loss + teacher_loss(outputs[0], taught, card)
        self.recent.append(loss.detach())
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        history = self.history
        if self.global_step == history.steps:
            return  # gradients are still being accumulated
        history.steps = self.global_step
        history.seconds = self._clock()
        self._follow_schedule()
        saving = self.done >= 1 or history.seconds >= self.next_checkpoint + CHECKPOINT_INTERVAL_S
        # Noting the loss checks it, so weights that are no longer numbers are never saved.
        if saving or self.done >= len(history.losses) / _CURVE_POINTS:
            self._note_loss()
        if 1 > self.done >= (len(history.checks) + 1) / 10 and history.seconds >= self.next_check:
            self._check()
            self.next_check = self._rested()
        if saving:
            self.trainer.save_checkpoint(self.checkpoint, weights_only=False)
            self.next_checkpoint = self._rested()
        self.trainer.should_stop = self.done >= 1

    def _clock(self) -> float:
        # Every process takes the first one's time, so that all make the same decisions.
        return self.trainer.strategy.broadcast(time.monotonic() - self.started)

    def _rested(self) -> float:
        return self.history.seconds + _REST * (self._clock() - self.history.seconds)

    def _follow_schedule(self) -> None:
        done = share_done(self.history, self.budget)
        self.advance(done - self.done)
        self.done = done
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak"] * rate_factor(self.crops.recipe, done)
        momentum = norm_momentum(self.history.steps, done)
        for norm in self.norms:
            norm.momentum = momentum

    def _note_loss(self) -> None:
        history = self.history
        loss = torch.stack(self.recent).mean().item()
        self.recent.clear()
        if not math.isfinite(loss):
            raise InputError(
                "The loss is no longer a number. Check the data, or try another --seed."
            )
        history.losses.append((history.steps, loss))
        score = "".join(f", IoU {iou:.3f} at step {step}" for step, iou in history.checks[-1:])
        self.advance(0, f"step {history.steps}, loss {loss:.3f}{score}")

    def _check(self) -> None:
        card = self.crops.card
        with progress.quietly():
            confusion = validate(torch_runner(self.network, card), card, self.val).confusion
        self.network.train()
        self.history.checks.append((self.history.steps, headline(confusion, card)))

    def on_train_end(self) -> None:
        self.close()

    def close(self) -> None:
        """Take the progress bar down."""
        self.__dict__.pop("advance", None)
        self.__dict__.pop("bar", ExitStack()).close()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = asdict(self.history)


class _Batches:
    """This process's share of the batches, from where the run stands."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter

    def __iter__(self) -> Iterator[Any]:
        fitter, budget = self.fitter, self.fitter.budget
        first = fitter.history.steps * fitter.parts * budget.processes + fitter.global_rank
        threads = 1 if budget.device.type == "cpu" else min(12, budget.threads)
        batches = fitter.crops.batches(budget.crops_at_once, first, budget.processes, threads)
        while True:
            asked = time.monotonic()
            batch = next(batches)
            fitter.history.waited_seconds += time.monotonic() - asked
            yield batch


def share_done(history: History, budget: Budget) -> float:
    """How much of the budget is spent, from 0 to 1."""
    if budget.seconds:
        return min(1, history.seconds / budget.seconds)
    return min(1, history.steps / budget.steps) if budget.steps else 1


def fit(fitter: Fitter) -> History:
    """Fit the network in place, going on from the fitter's checkpoint if there is one."""
    resumed = fitter.checkpoint.exists()
    if resumed:
        _restore(fitter)
        progress.say(f"Going on from step {fitter.history.steps}.")
    if share_done(fitter.history, fitter.budget) < 1:
        for network in (fitter.network, *fitter.teachers):
            network.to(memory_format=torch.channels_last)
        with warnings.catch_warnings(), closing(fitter):
            _hush_lightning()
            trainer = _trainer(fitter)
            with ending_as_one(trainer):
                trainer.fit(
                    fitter.train(),
                    ckpt_path=fitter.checkpoint if resumed else None,
                    weights_only=True,
                )
        _restore(fitter)
    fitter.network.eval()
    return fitter.history


def _restore(fitter: Fitter) -> None:
    saved = read_checkpoint(fitter.checkpoint)
    fitter.load_state_dict(saved["state_dict"])
    fitter.history = History(**saved["history"])


def _trainer(fitter: Fitter) -> lightning.Trainer:
    budget = fitter.budget
    first = budget.device.index or 0
    gpus = list(range(first, first + budget.processes))
    return lightning.Trainer(
        accelerator=budget.device.type,
        devices=gpus if budget.device.type == "cuda" else budget.processes,
        strategy="ddp_spawn" if budget.processes > 1 else "auto",
        plugins=[LightningEnvironment(), WholeCheckpoints()],
        precision=hardware.precision(budget.device),
        accumulate_grad_batches=fitter.parts,
        benchmark=True,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=fitter.checkpoint.parent,
    )


def _hush_lightning() -> None:
    """Its tips, and PyTorch's notices, are for those who write training loops."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", category=FutureWarning)
