"""Keeps the few objects that a report shows, while all of them stream to the vector file."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from landtrace.report.content import MAX_THUMBNAILS

if TYPE_CHECKING:
    from landtrace.scene.features import Features

MAX_OUTLINE_POINTS = 60_000
SHOWN_FIELDS = ("status", "confidence", "area_m2", "height_m", "height_change_m")


@dataclass(frozen=True)
class Pick:
    """An object that gets a thumbnail. The lowest `rank` comes first."""

    rank: float
    geometry: shapely.Geometry
    fields: dict[str, Any]


@dataclass
class Objects:
    """Watches batches of features go by, in bounded memory.

    It picks those of least `confidence`, or of most when `surest_first`, leaving out any whose
    `status` is in `skip`. It keeps every outline too, unless there are too many to draw.
    """

    surest_first: bool = False
    skip: Collection[str] = ("unchanged", "not_seen")
    id_field: str = "id"
    picks: list[Pick] = field(default_factory=list, init=False)
    outlines: list[tuple[shapely.Geometry, str | None]] = field(default_factory=list, init=False)
    crs: Any = field(default=None, init=False)
    _points: int = field(default=0, init=False)

    def watch(self, batches: Iterable[Features]) -> Iterator[Features]:
        """Yield the batches as they are, taking note of each."""
        for batch in batches:
            if len(batch.geometries):
                self.crs = batch.crs
                status = _column(batch, "status")
                drawable = ~(
                    shapely.is_missing(batch.geometries) | shapely.is_empty(batch.geometries)
                )
                self._pick(batch, drawable & ~np.isin(status, list(self.skip)))
                self._keep_outlines(batch.geometries[drawable], status[drawable])
            yield batch

    @property
    def too_many(self) -> bool:
        """Whether the outlines have more points than a page can draw."""
        return self._points > MAX_OUTLINE_POINTS

    def _pick(self, batch: Features, eligible: np.ndarray) -> None:
        columns = {"id": _column(batch, self.id_field)}
        columns |= {name: _finding(batch, name) for name in SHOWN_FIELDS}
        confidence = np.nan_to_num(columns["confidence"].astype(float))
        rank = -confidence if self.surest_first else confidence
        rows = np.flatnonzero(eligible)
        rows = rows[np.argsort(rank[rows], kind="stable")[:MAX_THUMBNAILS]]
        for row in rows:
            fields = {name: column[row] for name, column in columns.items()}
            fields["id"] = None if fields["id"] is None else str(fields["id"])  # not an amount
            self.picks.append(Pick(rank[row], batch.geometries[row], fields))
        self.picks = sorted(self.picks, key=lambda pick: pick.rank)[:MAX_THUMBNAILS]

    def _keep_outlines(self, geometries: np.ndarray, status: np.ndarray) -> None:
        self._points += int(shapely.get_num_coordinates(geometries).sum())
        if self.too_many:
            self.outlines.clear()
        else:
            self.outlines += zip(geometries, status, strict=True)


def _finding(batch: Features, name: str) -> np.ndarray:
    """One of our fields. Where the user's layer has its name, `update` adds it later as `new_`."""
    ours = [each for each in batch.table.column_names if re.fullmatch(rf"new_{name}(_\d+)?", each)]
    taken = any(each.casefold() == name for each in batch.table.column_names)
    return _column(batch, ours[-1] if ours and taken else name)


def _column(batch: Features, name: str) -> np.ndarray:
    if name not in batch.table.column_names:
        return np.full(len(batch.geometries), None)
    values = batch.table[name].to_pylist()
    return np.array([each if each == each else None for each in values], object)  # NaN is unknown
