import torch

from landtrace.model.folder import open_model
from landtrace.training.borders import HiddenBorders

CARD = open_model("buildings").card


def neighbours(crops, side, dates=1):
    """How many of its 5x5 neighbours each place of each crop sees."""
    count = torch.nn.Conv2d(1, 1, 5, padding=2, bias=False)
    torch.nn.init.ones_(count.weight)
    with HiddenBorders(CARD, crops):
        return count(torch.ones(dates * crops, 1, side, side))[:, 0]


def test_every_other_crop_has_no_border_in_either_date():
    seen = neighbours(3, CARD.window // 32, dates=2)
    assert seen.shape[1:] == (CARD.window // 32,) * 2
    assert seen.amin((1, 2)).tolist() == [9, 25, 9] * 2


def test_finer_levels_keep_their_border():
    assert neighbours(2, CARD.window // 16).amin((1, 2)).tolist() == [9, 9]
