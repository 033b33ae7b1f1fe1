"""Choose a graph's edges among each node's near nodes, and see what they reach."""

from typing import NamedTuple

import numpy as np

from fastml._kernels.graph_walk import DEGREE
from fastml._kernels.nibbles import Codes
from fastml._kernels.shortlist import EMPTY, Shortlist, row_of, score_of
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import unsigned


class Scratch(NamedTuple):
    candidates: Shortlist  # for one node
    probes: Output  # by edge, and one for the node
    terms: Output  # of each probe: its step, offset and square


@helper
def _set_probe(codes: Codes, node: int, scratch: Scratch, at: int) -> None:
    scratch.terms[at, 0], scratch.terms[at, 1] = codes.as_probe(node, scratch.probes[at])
    scratch.terms[at, 2] = codes.square(node)


@helper
def _distance(codes: Codes, node: int, scratch: Scratch, at: int) -> float:
    terms = scratch.terms[unsigned(at)]
    product = codes.product(node, scratch.probes[unsigned(at)], terms[1]) * terms[0]
    return codes.square(node) + terms[2] - product - product


@kernel
def prune(
    codes: Codes, nodes: Array, near: Array, slack: float, scratch: Scratch, edges: Output
) -> None:
    """Take each node's near nodes in order, but none that is `slack` times nearer to one taken.

    This is the rule of DiskANN (Subramanya et al., 2019), on squared distances. A node that is out
    of range, or the node itself, is padding.
    """
    keys, n_nodes = scratch.candidates.keys[0], len(edges)
    for i in range(len(nodes)):
        node, count = nodes[i] + 0, 0
        for other in near[i]:
            codes.prefetch(other if 0 <= other < n_nodes else node)
        _set_probe(codes, node, scratch, DEGREE)
        scratch.candidates.clear(0)
        for other in near[i]:
            if 0 <= other < n_nodes and other != node:
                scratch.candidates.offer(0, other + 0, _distance(codes, other + 0, scratch, DEGREE))
        for key in keys:
            if key == EMPTY or count == DEGREE:
                break
            other, reach, taken = row_of(key), np.float32(score_of(key) / slack), 0
            while taken < count and _distance(codes, other, scratch, taken) >= reach:
                taken += 1
            if taken == count:
                _set_probe(codes, other, scratch, count)
                edges[node, count], count = other, count + 1
        for j in range(count, DEGREE):
            edges[node, j] = node


@kernel
def reverse(edges: Array, place: int, start: int, stop: int, counts: Output, back: Output) -> None:
    """List the edges in this place at their far ends, for ends in a range, while there is room."""
    for node in range(len(edges)):
        for j in range(place, place + DEGREE // 4):
            end = edges[node, j]
            if start <= end < stop and end != node and counts[end] < back.shape[1]:
                back[end, counts[end]] = node
                counts[end] += 1


@kernel
def spread(
    edges: Array, is_reached: Output, queue: Output, done: int, count: int, most: int
) -> int:
    """Go on with a breadth-first search for at most `most` nodes. Return the queue's length."""
    for at in range(done, done + most):
        if at >= count:
            break
        for end in edges[queue[at]]:
            if not is_reached[end]:
                is_reached[end], queue[count], count = True, end, count + 1
    return count


@kernel
def attach(node: int, hosts: Array, is_reached: Array, edges: Output) -> int:
    """Give a node an edge from the first host that is reached and has a spare place."""
    for host in hosts:
        if is_reached[host] and edges[host, DEGREE - 1] == host:
            for j in range(DEGREE):
                if edges[host, j] == host:
                    edges[host, j] = node
                    return 1
    return 0
