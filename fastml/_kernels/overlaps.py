"""Distances between sparse rows, from their overlap on shared columns and a size for each row."""

from typing import Any, NamedTuple

from fastml._kernels.distances import NEARLY_PARALLEL, PARALLEL, cosine_distance
from fastml._runtime.kernel import helper
from fastml._runtime.vector import minimum, sqrt


class InnerProduct(NamedTuple):
    """The overlap is the inner product, and the size is the squared norm."""

    # A relative bound on the rounding in sizes and distances.
    slack: float = 1e-9

    @helper
    def overlap(self, a: Any, b: Any) -> float:
        return a * b

    @helper
    def stretch(self, size: float) -> float:
        """Return the factor on a row's values in the postings."""
        return 1.0

    @helper
    def most_overlap(self, probe_square: float, row_size: float) -> float:
        """Bound the overlap of a row of this size with part of a probe (Cauchy-Schwarz)."""
        return sqrt(probe_square) * sqrt(row_size) * self.stretch(row_size)

    @helper
    def distance(self, overlap: float, row_size: float, probe_size: float) -> float:
        return 0.0 - overlap

    @helper
    def needed(self, limit: float, probe_size: float) -> tuple[float, float]:
        """Return (a, b): to be within the limit, a row needs an overlap of a * size + b."""
        return 0.0, -limit

    @helper
    def has_cancelled(self, distance: float, row_size: float, probe_size: float) -> bool:
        """Whether the distance must be worked out again, from `difference` on every column."""
        return False

    @helper
    def difference(self, a: float, b: float) -> float:
        return (a - b) * (a - b)

    @helper
    def from_differences(self, total: float) -> float:
        return total


class Euclidean(InnerProduct):
    @helper
    def distance(self, overlap: float, row_size: float, probe_size: float) -> float:
        return row_size + probe_size - 2 * overlap

    @helper
    def needed(self, limit: float, probe_size: float) -> tuple[float, float]:
        return 0.5 - self.slack, probe_size * (0.5 - self.slack) - limit / 2

    @helper
    def has_cancelled(self, distance: float, row_size: float, probe_size: float) -> bool:
        return distance < 1e-4 * (row_size + probe_size)


class Cosine(InnerProduct):
    @helper
    def stretch(self, size: float) -> float:
        return 1 / sqrt(size) if size else 0.0

    @helper
    def distance(self, overlap: float, row_size: float, probe_size: float) -> float:
        return cosine_distance(overlap, row_size, probe_size)

    @helper
    def needed(self, limit: float, probe_size: float) -> tuple[float, float]:
        return 0.0, (1 - minimum(limit, 3.0) - self.slack) * sqrt(probe_size)

    @helper
    def has_cancelled(self, distance: float, row_size: float, probe_size: float) -> bool:
        return distance < NEARLY_PARALLEL

    @helper
    def from_differences(self, total: float) -> float:
        return total / 2 if total > PARALLEL else 0.0


class Jaccard(InnerProduct):
    """Over rows of ones, so the overlap and the size are counts. Two empty sets are at 0."""

    @helper
    def distance(self, overlap: float, row_size: float, probe_size: float) -> float:
        union = row_size + probe_size - overlap
        return (union - overlap) / union if union else 0.0

    @helper
    def needed(self, limit: float, probe_size: float) -> tuple[float, float]:
        similarity = 1 - minimum(limit, 1.0) - self.slack
        share = similarity / (1 + similarity)
        return share, share * probe_size


class Manhattan(Euclidean):
    """The overlap is half of what a shared column saves, so the size is the sum of magnitudes."""

    @helper
    def overlap(self, a: Any, b: Any) -> float:
        return minimum(abs(a), abs(b)) * ((a > 0) == (b > 0))

    @helper
    def most_overlap(self, probe_square: float, row_size: float) -> float:
        return row_size

    @helper
    def difference(self, a: float, b: float) -> float:
        return abs(a - b)
