"""Turn the decisions between pairs of classes into a score for each class."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output


@kernel
def tally(decisions: Array, votes: Output, sums: Output) -> None:
    """Add up wins and decisions. Rows are pairs or classes; above 0, a pair's first class wins."""
    pair = 0
    for first in range(len(votes)):
        for second in range(first + 1, len(votes)):
            for i in range(decisions.shape[1]):
                decision = decisions[pair, i]
                votes[first, i] += decision > 0
                votes[second, i] += decision <= 0
                sums[first, i] += decision
                sums[second, i] -= decision
            pair += 1
