"""Teaches a finished model cloud, water and poor light, and holds it to what it knows already.

Its own earlier self is the teacher. That sees each crop clean, while the model sees it covered,
relit, turned and moved. Fitting to the labels alone would cost it in places that it has not seen.
"""

from copy import deepcopy
from dataclasses import replace

import covers
import numpy as np
import torch
import torch.nn.functional as F

from landtrace.scene.legend import UNLABELLED
from landtrace.training import hardware
from landtrace.training.borders import HiddenBorders
from landtrace.training.fit import Budget, Fitter, fit
from landtrace.training.losses import label_loss
from landtrace.training.sampling import Crops

COVERED_SHARE = 0.25
LABEL_WEIGHT = 0.15
# A roof is plain through a cover up to the first opacity, and gone from the second.
THIN, THICK = 0.7, 0.9
SHIFT = 32


def harden(run, checkpoint):
    """Fit the run's network in place, and give the history."""
    pools = [replace(pool, edit=covering(pool.edit)) for pool in run.pools]
    crops = Crops(pools, run.card, run.recipe, run.seed, run.memory_mb / 8)
    device = hardware.choose_device(run.device)
    budget = Budget(0, 60 * run.minutes, device, 1, run.threads, run.recipe.batch)
    return fit(Hardener(run.network, crops, run.val, budget, checkpoint, deepcopy(run.network)))


def covering(edit):
    def cover(crop, random):
        if edit:
            edit(crop, random)
        crop["clean"], opacity = crop["image"], np.zeros(crop["target"].shape)
        if random.random() < COVERED_SHARE:
            crop["image"], opacity = covers.draw(crop["image"], random)
        crop["target"][opacity > THIN] = UNLABELLED
        crop["clear"] = np.interp(opacity[::2, ::2], (THIN, THICK), (1, 0)).astype(np.float32)

    return cover


class Hardener(Fitter):
    def training_step(self, batch, _):
        self.network.eval()  # The covers must not move batch norm's statistics.
        card, random = self.crops.card, np.random.default_rng([self.crops.seed, self.global_step])
        side, turns, mirrored = self.crops.recipe.crop, random.integers(4), random.random() < 0.5
        corner = 2 * random.integers(SHIFT // 2 + 1, size=2)

        def view(planes):
            stride = side // planes.shape[-1]
            rows, columns = (slice(at // stride, (at + side - SHIFT) // stride) for at in corner)
            turned = planes[..., rows, columns].rot90(int(turns), (-2, -1))
            return turned.flip(-1) if mirrored else turned

        with HiddenBorders(card, len(batch["image"])):
            with torch.no_grad():
                taught = self.teachers[0].logits(batch["clean"]).float().sigmoid()
            seen = view(batch["image"]).contiguous(memory_format=torch.channels_last)
            logits = self.network.logits(seen).float()
        labels = {name: view(batch[name]) for name in ("target", "edge")}
        loss = F.binary_cross_entropy_with_logits(logits, view(taught * batch["clear"][:, None]))
        loss = loss + LABEL_WEIGHT * label_loss(logits, labels, card, dice=True)
        self.recent.append(loss.detach())
        return loss
