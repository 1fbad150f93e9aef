from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from landtrace.training.losses import label_loss
from landtrace.training.optimisers import rate_factor
from landtrace.training.recipes import RECIPES, Recipe

OUTPUTS = {"buildings": 2, "change": 1, "landcover": 4}


def case(task):
    torch.manual_seed(0)
    target = torch.randint(max(2, OUTPUTS[task]), (2, 16, 16), dtype=torch.uint8)
    target[:, :4] = 255
    logits = torch.randn(2, OUTPUTS[task], 16, 16, requires_grad=True)
    card = SimpleNamespace(task=task, outputs=OUTPUTS[task])
    return logits, {"target": target, "edge": target}, card


@pytest.mark.parametrize("task", OUTPUTS)
def test_unlabelled_pixels_teach_nothing(task):
    logits, batch, card = case(task)
    label_loss(logits, batch, card, dice=True).backward()
    assert not logits.grad[:, :, :4].any()
    assert logits.grad[:, :, 4:].all()


@pytest.mark.parametrize("task", OUTPUTS)
def test_a_batch_with_no_labels_has_no_loss(task):
    logits, batch, card = case(task)
    batch["target"].fill_(255)
    assert label_loss(logits, batch, card, dice=True) == 0


def test_land_cover_loss_is_cross_entropy_plus_dice():
    logits, batch, card = case("landcover")
    entropy = F.cross_entropy(logits, batch["target"].long(), ignore_index=255)
    found = logits[:, :, 4:].softmax(1).movedim(1, -1).flatten(0, 2)
    true = F.one_hot(batch["target"][:, 4:].long().flatten())
    dice = 1 - (2 * (found * true).sum(0) + 1) / (found.sum(0) + true.sum(0) + 1)
    assert torch.isclose(label_loss(logits, batch, card, dice=False), entropy)
    assert torch.isclose(label_loss(logits, batch, card, dice=True), entropy + dice.mean())


def test_schedules():
    assert rate_factor(RECIPES["msfafnet"], 0.5) == pytest.approx(0.5**0.9)
    assert [rate_factor(RECIPES["dsnet"], done) for done in (0.09, 0.1, 0.25)] == [1, 0.5, 0.25]
    assert rate_factor(Recipe(), 0) < 0.1 < 0.95 < rate_factor(Recipe(), 0.05)
    assert rate_factor(Recipe(), 1) == pytest.approx(0)
