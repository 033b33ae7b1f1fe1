"""The vote of a row's neighbours, counted one neighbour at a time."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum


@kernel
def running_winners(codes: Array, weights: Array, ranks: Array, out: Output, tally: Output) -> None:
    """Set out[i, j] to the leading class after neighbour j. The lower rank wins a tie.

    A class has the rank of its first neighbour. tally[c] comes as zeros, and holds one more than
    the row that last voted for class c, then its votes and its rank.
    """
    for i in range(len(codes)):
        leader = -1
        for j in range(codes.shape[1]):
            code = minimum(maximum(codes[i, j] + 0, 0), len(tally) - 1)  # whatever a file held
            own = tally[code]
            if own[0] != i + 1:
                own[0], own[1], own[2] = i + 1, 0.0, ranks[i, j]
            own[1] += weights[i, j]
            best = tally[leader]
            if leader < 0 or own[1] > best[1] or (own[1] == best[1] and own[2] < best[2]):
                leader = code
            out[i, j] = leader
