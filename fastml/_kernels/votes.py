"""The vote of a row's neighbours, counted one neighbour at a time."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output


@kernel
def running_winners(codes: Array, weights: Array, ranks: Array, tally: Output, out: Output) -> None:
    """Set out[i, j] to the leading class after neighbour j. The lower rank wins a tie.

    A class has the rank of its first neighbour. tally[c] holds the row that last voted for class c,
    then its votes and its rank, and comes as -1.
    """
    for i in range(len(codes)):
        leader = codes[i, 0]
        for j in range(codes.shape[1]):
            own = tally[codes[i, j]]
            if own[0] != i:
                own[0], own[1], own[2] = i, 0.0, ranks[i, j]
            own[1] += weights[i, j]
            best = tally[leader]
            if own[1] > best[1] or (own[1] == best[1] and own[2] < best[2]):
                leader = codes[i, j]
            out[i, j] = leader
