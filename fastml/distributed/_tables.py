"""Naive Bayes and forests over partitions, whose categories are all given the same codes."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml._core import params, targets
from fastml._core.raw_columns import CATEGORIES, NOTHING, NUMBERS
from fastml._core.tables import Table, in_order
from fastml._drivers.bayes import Statistics
from fastml._drivers.trees import Trees
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array
from fastml.distributed._partitions import Partition, Partitions, stacked
from fastml.distributed._rows import Block, read_labelled, read_rows, refuse


def _common_reader(model: Any, given: Partitions) -> tuple[Any, Table]:
    """Return a model that reads all partitions alike, and their table without its rows."""
    reader, books, kinds = model.__sklearn_clone__(), {}, {}
    tables = given.parts.each(_own_table, reader)
    for j in range(given.shape[1]):
        found = {CATEGORIES if j in own.books else own.kinds.get(j, NUMBERS) for own in tables}
        if len(found := found - {NOTHING} or found) > 1:
            raise ValueError(
                f"Column {(given.names or range(j + 1))[j]!r} of X holds "
                f"{' in some partitions and '.join(sorted(found))} in others. Give it one type."
            )
        if (kind := found.pop()) == CATEGORIES:
            values = in_order(list({value for own in tables for value in own.books.get(j, ())}))
            books[j] = {value: code for code, value in enumerate(values)}
        elif kind != NUMBERS:
            kinds[j] = kind
    table = Table(np.empty((0, given.shape[1])), given.names, books, kinds)
    reader._set_table(table)
    return reader, table


def _own_table(part: Partition, model: Any) -> Table:
    with part.naming_errors():
        return model._table(part.X, True)._replace(X=None)


def _encoded(reader: Any, X: Any) -> Any:
    return reader._table(X, False).X


def fit_naive_bayes(model: Any, given: Partitions) -> Any:
    reader, table = _common_reader(model, given)
    rows = read_labelled(given, functools.partial(_encoded, reader), model)
    counts = rows.class_totals(classes := rows.classes()).sum(axis=0)
    found = rows.blocks.merged(Statistics.merge, _statistics, reader, table, classes)
    attributes = model._learn(table, found, counts, None)
    model._set_table(table, classes_=classes, class_count_=counts, _is_closed=False, **attributes)
    return model


def _statistics(block: Block, model: Any, table: Table, classes: Array) -> Statistics:
    batch = Batch(targets.known_codes(block.y, classes), block.weights)
    with block.given.naming_errors():
        return model._statistics(table._replace(X=block.X), batch, len(classes))


class _Hand(NamedTuple):
    X: Any
    y: Array
    weights: Array


def fit_forest(model: Any, given: Partitions) -> Any:
    """Deal the rows out at random, grow some trees on each hand, and join them.

    The user's partitions may be sorted or uneven, and trees on those would each learn a bias.
    """
    refuse(model, **{n: getattr(model, n) for n in ("oob_score", "oob_importances", "warm_start")})
    model._check_combination()
    (reader, table), labelled = _common_reader(model, given), hasattr(model, "predict_proba")
    check = targets.check_labels if labelled else targets.check_values
    check_y = functools.partial(check, owner=type(model).__name__)
    rows = read_rows(given, functools.partial(_encoded, reader), check_y, labelled)
    classes = [rows.classes(i) for i in range(len(rows.census[0].classes))] or None

    # The block with most rows alone gives each hand one.
    most_rows = max(rows.weighty.each(lambda block: np.count_nonzero(block.weights)))
    n_hands = min(len(rows.blocks), model.n_estimators, most_rows)
    seed, *seeds = params.make_rng(model.random_state).integers(2**62, size=n_hands + 1).tolist()
    hands = rows.weighty.convert(_deal, n_hands, seed).regrouped(n_hands, _gathered)
    shares = map(len, np.array_split(range(model.n_estimators), n_hands))
    models = [
        model.__sklearn_clone__().set_params(n_estimators=share, random_state=own, verbose=0)
        for share, own in zip(shares, seeds, strict=True)
    ]
    forests = hands.each_with(_grown, [(own, table, classes) for own in models])
    joined = forests[0]
    joined._trees = Trees.join([forest._trees for forest in forests])
    joined._seeds, joined._sampling = np.concatenate([forest._seeds for forest in forests]), ()
    return model._become(joined)


def _deal(block: Block, n_hands: int, seed: int) -> list[_Hand]:
    rng = np.random.default_rng([seed, block.start])
    shuffled = rng.permutation(np.flatnonzero(block.weights))
    chosen = (np.sort(shuffled[first::n_hands]) for first in rng.permutation(n_hands))
    return [_Hand(block.X[rows], block.y[rows], block.weights[rows]) for rows in chosen]


def _gathered(pieces: list[_Hand]) -> _Hand:
    return _Hand(*(stacked(list(own)) for own in zip(*pieces, strict=True)))


def _grown(hand: _Hand, model: Any, table: Table, classes: list[Array] | None) -> Any:
    return model._fit_table(table._replace(X=hand.X), hand.y, hand.weights, classes)
