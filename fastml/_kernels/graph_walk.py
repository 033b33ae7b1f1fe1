"""Best-first search of a graph over four-bit codes.

A score is the squared distance less the probe's own square, or twice the negated inner product. A
walk starts at the best of the entry nodes, and goes on while (the next score less a leading one)
* sqrt(steps taken) is within a margin, which grows with the leading distance. So an easy probe
stops early, and a filtered one goes further.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.collect import Visibility
from fastml._kernels.nibbles import Codes, code_probe
from fastml._kernels.projecting import Projector
from fastml._kernels.shortlist import EMPTY, Shortlist, key_of, row_of, score_of
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import lowest_bit, maximum, minimum, prefetch, select, sqrt, unsigned

DEGREE = 32
# A walk starts in this many groups of entry nodes.
_GROUPS = 2
# The leading score is that of rank k / this.
_LEAD = 2
# For this many steps, each waits for the scores of the last.
_EAGER = 1


class Graph(NamedTuple):
    codes: Codes
    edges: Array  # by node; a spare place holds the node itself
    node_rows: Array  # near rows have near nodes, which spares misses in the TLB
    entries: Array  # in groups, each with its leader first
    group_starts: Array


class Rule(NamedTuple):
    k: int
    share: float  # of the leading distance, in the margin
    is_product: int


class Scratch(NamedTuple):
    probe: Output
    is_seen: Output  # a bit for each node; all zero between walks
    seen: Output
    scores: Output
    frontier: Output  # a heap of keys


class Walk(NamedTuple):
    graph: Graph
    shown: Visibility
    rule: Rule
    scratch: Scratch


@kernel
def walk_all(
    job: Walk, points: Array, squares: Array, blocked: Array, best: Shortlist, counts: Output
) -> None:
    for p in range(len(points)):
        counts[p] = walk(job, points[p], squares[p] * 1.0, blocked[p] + 0, best, p)


class Walker(NamedTuple):
    projector: Projector
    job: Walk

    @helper
    def fill(self, probe: Array, best: Shortlist) -> bool:
        square = self.projector.project(probe)
        return walk(self.job, self.projector.point[0], square, -1, best, 0) > 0


@subroutine
def walk(job: Walk, point: Array, square: float, blocked: int, best: Shortlist, p: int) -> int:
    """Walk as if the node `blocked` were not there. Return the nodes scored, or 0 on giving up."""
    scratch, rule = job.scratch, job.rule
    step, offset = code_probe(point, scratch.probe)
    terms = np.float32(not rule.is_product), np.float32(-2 * step), offset
    done = count = _see(job, blocked, 0) if blocked >= 0 else 0
    count = _enter(job, terms, count)
    size, steps, limit, keys = 0, 0, math.inf, best.keys[unsigned(p)]
    while square < math.inf and count + DEGREE <= len(scratch.seen):
        # The next node's neighbours are on their way from memory while the last ones are scored.
        ready = count
        if size and score_of(scratch.frontier[0]) <= limit and (steps > _EAGER or done == count):
            count = _expand(job, row_of(scratch.frontier[0]), count)
            size, steps = _pop(scratch.frontier, size), steps + 1
            prefetch(job.graph.edges, row_of(scratch.frontier[0]) * DEGREE)
            prefetch(job.graph.edges, row_of(scratch.frontier[0]) * DEGREE + DEGREE // 2)
        elif done == count:
            break
        size, done = _score(job, terms, scratch.seen[done:ready], limit, size, best, p), ready
        if keys[unsigned(rule.k - 1)] != EMPTY:
            lead = score_of(keys[unsigned(rule.k // _LEAD)]) * 1.0
            basis = 4 * sqrt(square) if rule.is_product else maximum(lead + square, 0.0)
            limit = lead + rule.share * basis / sqrt(steps + 1.0)
    for i in range(count):
        scratch.is_seen[unsigned(scratch.seen[i] >> 5)] = 0
    for i in range(len(keys)):
        if keys[i] != EMPTY:
            keys[i] = key_of(score_of(keys[i]), job.graph.node_rows[row_of(keys[i])] & 0x7FFFFFFF)
    return count if done == count and limit < math.inf else 0


@helper
def _estimate(job: Walk, terms: tuple, node: int) -> Any:
    codes = job.graph.codes
    return terms[0] * codes.square(node) + terms[1] * codes.product(
        node, job.scratch.probe, terms[2]
    )


@helper
def _node(job: Walk, stored: int) -> int:
    return minimum(stored & 0x7FFFFFFF, len(job.graph.edges) - 1)  # whatever a file held


@helper
def _is_new(job: Walk, node: int) -> int:
    return ~job.scratch.is_seen[unsigned(node >> 5)] >> (node & 31) & 1


@helper
def _see(job: Walk, node: int, count: int) -> int:
    job.scratch.is_seen[unsigned(node >> 5)] |= 1 << (node & 31)
    job.scratch.seen[unsigned(count)] = node
    job.graph.codes.prefetch(node)
    return count + 1


@helper
def _enter(job: Walk, terms: tuple, count: int) -> int:
    """See the best entry node in each of the groups with the best leaders."""
    entries, starts, scores = job.graph.entries, job.graph.group_starts, job.scratch.scores
    n_groups = len(starts) - 1
    for group in range(n_groups):
        scores[group] = _estimate(job, terms, _node(job, entries[starts[group]]))
    for _ in range(minimum(_GROUPS, n_groups)):
        least = 0
        for group in range(n_groups):
            least = select(scores[group] < scores[unsigned(least)], group, least)
        scores[least] = math.inf
        lowest, seed = math.inf, -1
        for at in range(starts[least], starts[least + 1]):
            node = _node(job, entries[at])
            score = _estimate(job, terms, node) if _is_new(job, node) else math.inf
            lowest, seed = minimum(lowest, score), select(score < lowest, node, seed)
        if seed >= 0:
            count = _see(job, seed, count)
    return count


@helper
def _expand(job: Walk, node: int, count: int) -> int:
    edges, new = job.graph.edges[unsigned(node)], 0
    for j in range(DEGREE):
        new |= _is_new(job, _node(job, edges[j])) << j
    while new:
        count = _see(job, _node(job, edges[unsigned(lowest_bit(new))]), count)
        new &= new - 1
    return count


@helper
def _score(
    job: Walk, terms: tuple, nodes: Array, limit: float, size: int, best: Shortlist, p: int
) -> int:
    """Add the nodes that are near enough to the frontier and the shortlist. Return its size."""
    scores, graph, keys = job.scratch.scores, job.graph, best.keys[unsigned(p)]
    near, widest = 0, maximum(limit, best.limit(p))
    for i in range(len(nodes)):
        scores[i] = _estimate(job, terms, nodes[i] + 0)
        near |= (scores[i] <= widest) << i
    while near:
        i, near = unsigned(lowest_bit(near)), near & (near - 1)
        node, score = nodes[i] + 0, scores[i]
        if score <= limit:
            if score < score_of(keys[unsigned(job.rule.k // _LEAD)]):
                prefetch(graph.edges, node * DEGREE)
                prefetch(graph.edges, node * DEGREE + DEGREE // 2)
            size = _push(job.scratch.frontier, size, key_of(score, node))
        room = best.depth  # under a negative score each further copy has a smaller key
        while room and key_of(score, node) < keys[unsigned(best.depth - 1)]:
            if len(job.shown.hidden_from) == 0 or job.shown.shows(graph.node_rows[unsigned(node)]):
                best.offer(p, node, score)
                room -= 1
            if not graph.codes.has_copy(node) or node + 1 == len(graph.node_rows):
                break
            node += 1
    return size


@helper
def _push(heap: Output, at: int, key: float) -> int:
    size = at + 1
    while at and key < heap[unsigned((at - 1) >> 1)]:
        heap[unsigned(at)], at = heap[unsigned((at - 1) >> 1)], (at - 1) >> 1
    heap[unsigned(at)] = key
    return size


@helper
def _pop(heap: Output, size: int) -> int:
    """Sink the gap to a leaf, which needs no branch on the keys, and put the last key there."""
    at, last = 0, size - 1
    while 2 * at + 2 <= last:
        child = 2 * at + 1 + (heap[unsigned(2 * at + 2)] < heap[unsigned(2 * at + 1)])
        heap[unsigned(at)], at = heap[unsigned(child)], child
    _push(heap, at, heap[unsigned(last)])
    return last
