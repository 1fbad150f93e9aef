"""What is known of one input, and what would stop a job on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.scene.crs import on_earth, transform_points
from landtrace.wording import label, shown


@dataclass(frozen=True)
class Problem:
    """The message with which `job` would refuse the input."""

    job: str
    message: str


@dataclass(frozen=True)
class Finding:
    """`kind` is image, height, labels, vector, dataset, model or unreadable."""

    path: str
    kind: str
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @contextmanager
    def trying(self, job: str) -> Iterator[None]:
        """Run a job's own check, and keep its refusal as a problem."""
        try:
            yield
        except InputError as error:
            self.problems.append(Problem(job, str(error)))

    def lines(self) -> Iterator[str]:
        """The finding in plain words."""
        yield f"{self.path}: {self.kind}"
        facts = {label(k): v for k, v in self.facts.items() if v not in (None, [], {})}
        width = max(map(len, facts), default=0)
        for name, value in facts.items():
            for index, line in enumerate(_value_lines(value)):
                yield f"  {'' if index else name:<{width}}  {line}"
        yield from (f"  {line}" for note in self.notes for line in note.splitlines())
        yield from (f"  Stops {each.job}: {each.message}" for each in self.problems)
        if not self.problems:
            yield "  Nothing was found that would stop a job."


def lon_lat_box(points: np.ndarray, crs: CRS | None) -> list[float] | None:
    """West, south, east and north of points in degrees; None if they are not on the Earth."""
    if crs is None or not on_earth(crs):
        return None
    degrees = transform_points(points, crs, CRS.from_epsg(4326))
    degrees = degrees[(np.abs(degrees) <= (360, 90)).all(axis=1)]
    return (
        np.round([*degrees.min(axis=0), *degrees.max(axis=0)], 6).tolist() if len(degrees) else None
    )


def _value_lines(value: object) -> list[str]:
    if isinstance(value, Mapping):  # The tables inside a card's tables are left to the JSON.
        return [
            shown({key: item})
            for key, item in value.items()
            if item is not None and not _is_table(item)
        ]
    if not isinstance(value, list):
        return [shown(value)]
    if all(isinstance(item, float) for item in value):  # Coordinates need all their digits.
        return [", ".join(f"{item:.9g}" for item in value)]
    long = any(isinstance(item, Mapping) or len(str(item)) > 30 for item in value)
    return list(map(_item, value)) if long else [shown(value)]


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) and len(shown(value)) > 120


def _item(item: object) -> str:
    if not isinstance(item, Mapping) or "name" not in item:
        return shown(item)
    rest = {key: str(v) if key == "code" else v for key, v in item.items() if key != "name"}
    return f"{item['name']} ({shown(rest)})"
