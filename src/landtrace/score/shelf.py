"""More polygons than memory holds: their shapes wait in a file, and only their boxes are kept."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import shapely

_IN_MEMORY = 8 << 20


class Shelf:
    """Polygons by row number, in the order that they were added. For one thread at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ends = array("q", [0])
        self._bounds = [np.empty((0, 4))]

    def __len__(self) -> int:
        return len(self._ends) - 1

    def add(self, polygons: np.ndarray) -> None:
        """Append an array of shapely polygons."""
        self._file.seek(self._ends[-1])
        for wkb in shapely.to_wkb(polygons):
            self._ends.append(self._ends[-1] + self._file.write(wkb))
        self._bounds.append(shapely.bounds(polygons).reshape(-1, 4))

    @property
    def bounds(self) -> np.ndarray:
        """Each row's least x and y, and greatest x and y."""
        if len(self._bounds) > 1:
            self._bounds = [np.concatenate(self._bounds)]
        return self._bounds[0]

    def near(self, bounds: np.ndarray) -> np.ndarray:
        """The rows whose boxes meet the one box around all of the (N, 4) `bounds`."""
        low = bounds[:, :2].min(axis=0, initial=np.inf)
        high = bounds[:, 2:].max(axis=0, initial=-np.inf)
        own = self.bounds
        return np.flatnonzero(((own[:, :2] <= high) & (own[:, 2:] >= low)).all(axis=1))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The polygons of these rows."""
        stored = np.empty(len(rows), object)
        for index, row in enumerate(rows.tolist()):
            self._file.seek(self._ends[row])
            stored[index] = self._file.read(self._ends[row + 1] - self._ends[row])
        return shapely.from_wkb(stored)


@contextmanager
def open_shelf(folder: Path) -> Iterator[Shelf]:
    """An empty shelf. Once it is large it takes a file in `folder`, which even a kill removes."""
    with SpooledTemporaryFile(_IN_MEMORY, dir=str(folder)) as file:
        yield Shelf(file)
