"""Choosing the ground that is kept back for validation."""

import numpy as np

VALIDATION_SHARE = 0.15


def hold_out(counts: np.ndarray, share: float, seed: int) -> set[int]:
    """The rows to validate on, from pixels per class for each piece of ground.

    They hold about `share` of each class. Every class stays in training, most of it if that can be
    done; the result is empty if no piece can be spared.
    """
    counts = counts[:, counts.sum(axis=0) > 0]
    totals = counts.sum(axis=0)
    random = np.random.default_rng(seed)
    draws = int(np.clip(20_000 // len(counts), 1, 64))

    def imbalance(rows: list[int]) -> float:
        shares = counts[rows].sum(axis=0) / totals
        return float(np.abs(shares - share).sum() + (shares == 0).sum())

    for most in (totals // 2, totals - 1):
        tries = (_fill(counts, random.permutation(len(counts)), share, most) for _ in range(draws))
        if choices := [rows for rows in tries if rows]:
            return set(min(choices, key=imbalance))
    return set()


def _fill(counts: np.ndarray, order: np.ndarray, share: float, most: np.ndarray) -> list[int]:
    """Take rows in order up to the share, passing over any that takes too much of a class."""
    wanted = share * counts.sum()
    taken = np.zeros_like(most)
    rows: list[int] = []
    for row in order.tolist():
        if rows and taken.sum() + counts[row].sum() / 2 > wanted:
            break
        if (taken + counts[row] <= most).all():
            taken = taken + counts[row]
            rows.append(row)
    return rows
