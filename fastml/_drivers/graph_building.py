"""Build a graph from dense tiles in overlapping lists, and not by one walk for each row.

As in PiPNN (arXiv 2602.21247), near nodes come from partitions that overlap, and are then pruned.
Here the partitions are those of an inverted file, which is searched for all rows at once.
"""

from __future__ import annotations  # or np.random would be imported at once

import math
from functools import partial
from typing import Any

import numpy as np

from fastml._drivers import list_training
from fastml._drivers.approximate import empty_shortlist
from fastml._drivers.flat import Flat
from fastml._drivers.inverted_file import InvertedFile
from fastml._drivers.projection import MainAxes, Projection, outside_counted
from fastml._drivers.results import ALL_VISIBLE
from fastml._drivers.screening import EUCLIDEAN, INNER_PRODUCT
from fastml._kernels import graph_edges, nibbles, shortlist
from fastml._kernels.collect import Visibility
from fastml._kernels.graph_walk import DEGREE, Graph
from fastml._kernels.nibbles import TAIL, Codes
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.vector import LINE

_NEAR_NODES = 48
_EFFORT = 45
_SLACK = 1.15


def build(
    flat: Flat, axes: MainAxes, others: Array, rng: np.random.Generator
) -> tuple[Projection, Graph]:
    """Nothing is trained but on the rows `others`, which are in random order."""
    if flat.measure is INNER_PRODUCT:  # edges join rows that are alike, whatever is searched for
        flat = Flat(EUCLIDEAN, flat.X)
    width = LINE * max(1, round((axes.count + 2 * TAIL) / (2 * LINE)))
    project = axes.spread_over(2 * (width - TAIL), rng)
    codes = _encode(flat.X, project, width)
    by_lists, file, homes = list_training.train(flat, axes, others, rng)
    originals = _originals(codes)
    rows = np.argsort(homes[originals].astype(np.int64) << 32 | originals, kind="stable")
    codes.bytes[:] = codes.bytes[rows]
    is_copy = originals[rows] != rows
    codes.floats[:-1][is_copy[1:], -2] *= -1
    nodes = np.flatnonzero(~is_copy)
    shown = Visibility((originals == np.arange(len(rows))).astype(np.uint32), 0)
    edges = _edges(InvertedFile(flat, nodes[:0], by_lists, file), codes, rows, nodes, shown)
    entries = _central_nodes(edges, nodes, homes[rows])
    entries = np.append(entries, _reach_all(edges, entries, nodes))
    groups = _in_groups(flat, rows, rng.permutation(entries))
    return project, Graph(codes, edges, rows.astype(np.int32), *groups)


def _encode(X: Array, project: Projection, width: int) -> Codes:
    packed = aligned_zeros((len(X), width), np.uint8)
    codes = Codes(packed, packed.view(np.float32))

    def run(rows: slice) -> None:
        points, squares = project(X[rows])
        own = np.einsum("ij,ij->i", points, points)
        both = np.array([outside_counted(own, own, squares), own])
        nibbles.encode(points, both, packed[rows], codes.floats[rows])

    pool.run_blocks(run, len(X), 5 * width + project.axes.size / 80, label="build")
    return codes


def _originals(codes: Codes) -> Array:
    """Return the first row with each row's code. Copies get no edges, or they would take all."""
    words = codes.bytes.view(np.uint64)
    factors: Any = (
        np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64) | 1
    )
    # Scales and squares count to three digits.
    tails = words[:, -1] >> 13 & 0x0007FFFF_0007FFFF
    hashes = np.concatenate(
        pool.run_blocks(lambda rows: _mixed(words[rows, :-1]) @ factors[1:], len(words), 100)
    )
    hashes += _mixed(tails) * factors[0]
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[numbers]


def _mixed(words: Array) -> Array:
    return words ^ words >> 31  # or high bits could change only high bits of a hash


def _edges(
    lists: InvertedFile, codes: Codes, rows: Array, nodes: Array, shown: Visibility
) -> Array:
    n_rows, nodes_of_rows = len(rows), np.append(np.argsort(rows), -1)
    edges = aligned_zeros((n_rows, DEGREE), np.int32)
    edges[:] = np.arange(n_rows, dtype=np.int32)[:, None]

    def prune(own: Array, near: Array) -> None:
        scratch = graph_edges.Scratch(
            empty_shortlist(1, near.shape[1]),
            np.zeros((DEGREE + 1, 2 * codes.bytes.shape[1]), np.int8),
            np.empty((DEGREE + 1, 3), np.float32),
        )
        graph_edges.prune(codes, own, near, _SLACK, scratch, edges)

    def link(block: slice) -> None:
        own = nodes[block]
        keys = lists.shortlist(lists.take(rows[own]), _NEAR_NODES, _EFFORT, _NEAR_NODES, shown).keys
        near = np.empty((len(own), _NEAR_NODES), np.int64)
        shortlist.rows_of(keys, n_rows, near)
        prune(own, nodes_of_rows.take(near, mode="clip"))

    pool.run_with_progress(link, pool.slices(0, len(nodes), 1024), "build")
    counts, back = np.zeros(n_rows, np.int32), np.full((n_rows, DEGREE), -1, np.int32)

    def turn_round(place: int, ends: slice) -> None:
        graph_edges.reverse(edges, place, ends.start, ends.stop, counts, back)

    for place in range(0, DEGREE, DEGREE // 4):  # short edges have the first claim
        pool.run_all(partial(turn_round, place), pool.slices(0, n_rows, -(-n_rows // 4)))

    def link_back(block: slice) -> None:
        own = nodes[block]
        prune(own, np.hstack([edges[own], back[own]], dtype=np.int64))

    pool.run_blocks(link_back, len(nodes), 3000, label="build")
    return edges


def _central_nodes(edges: Array, nodes: Array, homes: Array) -> Array:
    """Return the node of each list that has the most edges, which lies in the thick of it."""
    degrees = (edges != np.arange(len(edges), dtype=np.int32)[:, None]).sum(axis=1)
    ranked = nodes[np.argsort(-degrees[nodes].astype(np.int8), kind="stable")]
    return ranked[np.unique(homes[ranked], return_index=True)[1]]


def _reach_all(edges: Array, entries: Array, nodes: Array) -> Array:
    """Add edges until all nodes can be reached. Return those that must be entries too."""
    is_reached, queue = np.zeros(len(edges), bool), np.empty(len(edges), np.int32)
    extra = []

    def reach_from(starts: Array) -> None:
        done, count = 0, len(starts)
        is_reached[starts], queue[:count] = True, starts
        while done < count:
            most = min(count - done, 1 << 16)
            done, count = (
                done + most,
                graph_edges.spread(edges, is_reached, queue, done, count, most),
            )

    reach_from(entries)
    for node in nodes[~is_reached[nodes]].tolist():
        if not is_reached[node]:
            hosts = np.append(edges[node], edges[edges[node]])
            if not graph_edges.attach(node, hosts, is_reached, edges):
                extra.append(node)
            reach_from(np.array([node]))
    return np.array(extra, np.int64)


def _in_groups(flat: Flat, rows: Array, entries: Array) -> tuple[Array, Array]:
    """Group the entry nodes by their nearest leader, and return them with the groups' starts."""
    n_groups = min(math.ceil(1.5 * math.sqrt(len(entries))), len(entries))
    points = flat.take(rows[entries])
    groups = Flat(flat.measure, points[:n_groups]).nearest(points, 1, ALL_VISIBLE).rows[:, 0]
    groups[:n_groups] = np.arange(n_groups)
    starts = np.append(0, np.cumsum(np.bincount(groups)))
    return entries[np.argsort(groups, kind="stable")].astype(np.int32), starts
