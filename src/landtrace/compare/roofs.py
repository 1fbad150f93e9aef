"""How traced roofs differ from the footprints under them: new, extended, merged or split."""

from dataclasses import dataclass, field

import numpy as np
import shapely

from landtrace.compare.presence import EDGE, ROOF, Witness
from landtrace.compare.shelf import Shapes
from landtrace.scene.features import polygon_parts
from landtrace.vector.matching import overlaps

# Metres: narrower roof beside a footprint is eaves, a leaning wall or a loose outline.
PART_WIDTH = 3.0
# Metres of open ground that part two buildings.
GAP = 1.5
# A footprint is altered if its roof is larger, or smaller, by these shares of it and this many m2.
GROWN, SHRUNK, ALTERED_AREA = 0.5, 0.4, 30.0
# Ground is cleared below this share of the threshold. A roof that the model half sees is not.
CLEARED = 0.25
# A part beside a footprint is roof from this far between the threshold and certainty. Less is
# nearly always an alley or a yard that the model blurs over.
FIRM = 0.6
# From this probability of an edge, a wall parts a footprint from the roof beside it.
WALL = 0.25


@dataclass(frozen=True)
class Addition:
    """A new row, traced from the roof of this number. `partners` are rows of the old layer."""

    roof: int
    polygon: shapely.Geometry
    relation: str | None = None
    partners: tuple[int, ...] = ()


@dataclass
class Differences:
    """What one cell adds to the verdicts. `altered` maps a row to a roof and any new outline."""

    additions: list[Addition] = field(default_factory=list)
    altered: dict[int, tuple[int, shapely.Geometry | None]] = field(default_factory=dict)
    merges: list[tuple[int, ...]] = field(default_factory=list)


class Overlay:
    """Roofs over footprints, both in the pixels of the witness's probabilities."""

    def __init__(
        self, roofs: Shapes, footprints: Shapes, witness: Witness, min_area: float
    ) -> None:
        self.roofs, self.footprints = roofs, footprints
        self.witness = witness
        self.metres = witness.probabilities.grid.resolution or 1.0
        self._least_part = max(min_area, PART_WIDTH**2 * 1.5) / self.metres**2
        self._roof, self._footprint, self._shared = overlaps(roofs.polygons, footprints.polygons)
        self._of_roof = self._shared / shapely.area(roofs.polygons)[self._roof]
        self._of_footprint = self._shared / shapely.area(footprints.polygons)[self._footprint]

    def differences(self, roof_numbers: np.ndarray) -> Differences:
        """What the roofs of these numbers show. The others are only their context."""
        found = Differences()
        for roof in np.flatnonzero(np.isin(self.roofs.numbers, roof_numbers)).tolist():
            pairs = np.flatnonzero(self._roof == roof)
            hosts = self._footprint[pairs[self._of_roof[pairs] >= 0.7]]
            if not (len(hosts) == 1 and self._reduced(roof, int(hosts[0]), found)):
                self._beyond(roof, pairs, found)
        return found

    def _reduced(self, roof: int, footprint: int, found: Differences) -> bool:
        """Note if the footprint that holds a roof has split or shrunk, and say whether it has."""
        pairs = np.flatnonzero(self._footprint == footprint)
        row, outline = int(self.footprints.numbers[footprint]), self.footprints.polygons[footprint]
        pieces = self._roof[
            pairs[(self._of_roof[pairs] >= 0.7) & (self._of_footprint[pairs] > 0.15)]
        ]
        if roof not in pieces:
            return False
        roofs = self.roofs.polygons[self._roof[pairs]]
        number = int(self.roofs.numbers[roof])
        polygon, others = self.roofs.polygons[roof], self.roofs.polygons[pieces[pieces != roof]]
        if len(others):
            if shapely.get_num_geometries(outline) > 1 or not self._apart(pieces):
                return False
            if not self._is_cleared(outline, roofs):
                return False
            found.altered[row] = number, None
            found.additions.append(Addition(number, polygon, "split", (row,)))
            return True
        lost = outline.area - self._shared[pairs].sum()
        if lost < max(SHRUNK * outline.area, ALTERED_AREA / self.metres**2):
            return False
        if cleared := self._is_cleared(outline, roofs):
            found.altered[row] = number, polygon
        return cleared

    def _is_cleared(self, footprint: shapely.Geometry, roofs: np.ndarray) -> bool:
        """Whether the part of a footprint that no roof covers is surely open ground."""
        rest = footprint.difference(shapely.union_all(roofs))
        return self.witness.shows(rest, ROOF) < CLEARED * self.witness.threshold

    def _apart(self, roofs: np.ndarray) -> bool:
        """Whether open ground lies between the roofs. A line on one roof is not a split."""
        reaching = shapely.buffer(self.roofs.polygons[roofs], GAP / self.metres / 2, quad_segs=2)
        return shapely.get_num_geometries(shapely.union_all(reaching)) > 1

    def _beyond(self, roof: int, pairs: np.ndarray, found: Differences) -> None:
        """Note what a roof covers that no footprint does."""
        number, polygon = int(self.roofs.numbers[roof]), self.roofs.polygons[roof]
        covered = self._footprint[pairs[self._of_footprint[pairs] >= 0.5]]
        rows = tuple(self.footprints.numbers[covered].tolist())
        mapped = self._of_roof[pairs].sum()
        if not rows and mapped < 0.25:
            found.additions.append(Addition(number, polygon))
            return
        if len(rows) > 1:
            found.merges.append(rows)
        if polygon.area - self._shared[pairs].max() < self._least_part:
            return
        parts = self._unmapped(polygon, self.footprints.polygons[self._footprint[pairs]])
        if len(rows) == 1 and self._extends(parts, pairs) and self._is_one(parts, covered[0]):
            found.altered[rows[0]] = number, polygon
        else:
            relation = "merge" if rows else None
            found.additions += [Addition(number, part, relation, rows) for part in parts]

    def _unmapped(self, roof: shapely.Geometry, footprints: np.ndarray) -> np.ndarray:
        """The parts of a roof, each wide, large and sure enough for a building, off footprints."""
        rest = roof.difference(shapely.union_all(footprints))
        if rest.area >= self._least_part:
            half = PART_WIDTH / self.metres / 2
            cores = rest.buffer(-half, join_style="mitre")
            rest = cores.buffer(half, join_style="mitre").intersection(rest)
        parts = polygon_parts(np.array([rest]))[0]
        parts = parts[shapely.area(parts) >= self._least_part]
        firm = self.witness.threshold + FIRM * (1 - self.witness.threshold)
        return parts[[self.witness.shows(part, ROOF) >= firm for part in parts]]

    def _extends(self, parts: np.ndarray, pairs: np.ndarray) -> bool:
        """Whether the parts are a large extension of the one footprint under their roof."""
        shared = np.sort(self._shared[pairs])
        needed = max(GROWN * shared[-1], ALTERED_AREA / self.metres**2)
        return bool(shapely.area(parts).sum() >= needed and shared[:-1].sum() < 0.2 * shared[-1])

    def _is_one(self, parts: np.ndarray, footprint: int) -> bool:
        """Whether the parts belong to the footprint. In a terrace or past a wall, they do not."""
        outline = self.footprints.polygons[footprint]
        if shapely.dwithin(self.footprints.polygons, outline, GAP / self.metres).sum() > 1:
            return False
        seam = shapely.union_all(parts).buffer(1.5).intersection(outline.buffer(1.5))
        return self.witness.shows(seam.buffer(-0.5), EDGE) < WALL
