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
        # A piece is a roof that lies within a footprint, and is a fair share of it.
        self._is_piece = (self._of_roof >= 0.7) & (self._of_footprint > 0.15)
        self._is_covered = self._of_footprint >= 0.5

    def differences(self, roof_numbers: np.ndarray) -> Differences:
        """What the roofs of these numbers show. The others are only their context."""
        found = Differences()
        hosts, new, spilling = self._reduced_hosts(), self._new(), self._spilling()
        differing = (hosts >= 0) | new | spilling | (self._per_roof(self._is_covered) > 1)
        for roof in np.flatnonzero(np.isin(self.roofs.numbers, roof_numbers) & differing).tolist():
            if hosts[roof] >= 0 and self._reduced(roof, int(hosts[roof]), found):
                continue
            if new[roof]:
                number = int(self.roofs.numbers[roof])
                found.additions.append(Addition(number, self.roofs.polygons[roof]))
            else:
                self._beyond(roof, spilling[roof], found)
        return found

    def _per_roof(self, of_pairs: np.ndarray) -> np.ndarray:
        return np.bincount(self._roof, of_pairs, len(self.roofs))

    def _reduced_hosts(self) -> np.ndarray:
        """For each roof, the footprint that holds it and may have split or shrunk; else -1."""
        area = shapely.area(self.footprints.polygons)
        lost = area - np.bincount(self._footprint, self._shared, len(area))
        reduced = lost >= np.maximum(SHRUNK * area, ALTERED_AREA / self.metres**2)
        reduced |= np.bincount(self._footprint, self._is_piece, len(area)) > 1
        alone = self._per_roof(self._of_roof >= 0.7) == 1
        pairs = self._is_piece & alone[self._roof] & reduced[self._footprint]
        hosts = np.full(len(self.roofs), -1)
        hosts[self._roof[pairs]] = self._footprint[pairs]
        return hosts

    def _new(self) -> np.ndarray:
        """Which roofs cover no footprint, and lie mostly off them."""
        return (self._per_roof(self._is_covered) == 0) & (self._per_roof(self._of_roof) < 0.25)

    def _spilling(self) -> np.ndarray:
        """Which roofs reach far enough past their main footprint to hold another building."""
        most = np.zeros(len(self.roofs))
        np.maximum.at(most, self._roof, self._shared)
        return shapely.area(self.roofs.polygons) - most >= self._least_part

    def _reduced(self, roof: int, footprint: int, found: Differences) -> bool:
        """Note if the footprint that holds a roof has split or shrunk, and say whether it has."""
        pairs = self._footprint == footprint
        row, outline = int(self.footprints.numbers[footprint]), self.footprints.polygons[footprint]
        pieces = self._roof[pairs & self._is_piece]
        split = len(pieces) > 1
        if split and (shapely.get_num_geometries(outline) > 1 or not self._apart(pieces)):
            return False
        if not self._is_cleared(outline, self.roofs.polygons[self._roof[pairs]]):
            return False
        number, polygon = int(self.roofs.numbers[roof]), self.roofs.polygons[roof]
        found.altered[row] = number, None if split else self._redrawn(outline, polygon)
        if split:
            found.additions.append(Addition(number, polygon, "split", (row,)))
        return True

    def _redrawn(self, footprint: shapely.Geometry, roof: shapely.Geometry) -> shapely.Geometry:
        """The roof, with the footprint's other parts, such as a garage, unless they are gone."""
        parts = shapely.get_parts(footprint)
        others = parts[shapely.area(shapely.intersection(parts, roof)) < 0.15 * shapely.area(parts)]
        standing = [part for part in others if not self._is_cleared(part, np.array([roof]))]
        return shapely.union_all([roof, *standing]) if standing else roof

    def _is_cleared(self, footprint: shapely.Geometry, roofs: np.ndarray) -> bool:
        """Whether the part of a footprint that no roof covers is surely open ground."""
        rest = footprint.difference(shapely.union_all(roofs))
        bare = self.witness.shows(rest, ROOF) < CLEARED * self.witness.threshold
        return bare and not self.witness.is_hidden(rest)

    def _apart(self, roofs: np.ndarray) -> bool:
        """Whether open ground lies between the roofs. A line on one roof is not a split."""
        reaching = shapely.buffer(self.roofs.polygons[roofs], GAP / self.metres / 2, quad_segs=2)
        return shapely.get_num_geometries(shapely.union_all(reaching)) > 1

    def _beyond(self, roof: int, spills: bool, found: Differences) -> None:
        """Note the footprints that a roof joins, and what it covers that none of them does."""
        number, polygon = int(self.roofs.numbers[roof]), self.roofs.polygons[roof]
        pairs = self._roof == roof
        covered = self._footprint[pairs & self._is_covered]
        rows = tuple(self.footprints.numbers[covered].tolist())
        if len(rows) > 1:
            found.merges.append(rows)
        if not spills:
            return
        parts = self._unmapped(polygon, self.footprints.polygons[self._footprint[pairs]])
        if len(rows) == 1 and self._extends(parts, pairs) and self._is_one(parts, covered[0]):
            outline = self.footprints.polygons[covered[0]]
            found.altered[rows[0]] = number, self._redrawn(outline, polygon)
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
