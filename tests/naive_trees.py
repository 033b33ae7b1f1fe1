"""Trees the slow way: every split is tried, and every removal."""

import itertools

import numpy as np


def risk(y, weights, criterion):
    """Return the weighted impurity of rows x outputs, averaged over the outputs."""
    total, found = weights.sum(), 0.0
    for column in y.T:
        if criterion == "squared_error":
            found += weights @ (column - weights @ column / total) ** 2
        elif criterion == "poisson":
            mean, is_positive = weights @ column / total, column > 0
            logs = np.log(column[is_positive] / mean)
            found += weights[is_positive] @ (column[is_positive] * logs) if mean else np.inf
        else:
            shares = np.array([weights[column == c].sum() for c in np.unique(column)]) / total
            found += total * shares @ (1 - shares if criterion == "gini" else -np.log2(shares))
    return found / y.shape[1]


def divisions(values, is_categorical):
    """Yield each way to mark some rows as going left."""
    is_missing = np.isnan(values)
    distinct = np.unique(values[~is_missing])
    if is_categorical:
        sizes = range(len(distinct) + 1)
        sides = [np.isin(values, s) for n in sizes for s in itertools.combinations(distinct, n)]
    else:
        sides = [values <= value for value in distinct]
    yield from sides
    if is_missing.any() and not is_categorical:
        yield from (side | is_missing for side in sides)


def least_risk(X, y, weights, criterion, categorical=(), least_rows=1):
    """Return the least summed risk of two children, or inf."""
    return min(
        (
            sum(risk(y[side], weights[side], criterion) for side in (left, ~left))
            for j, values in enumerate(X.T)
            for left in divisions(values, j in categorical)
            if least_rows <= left.sum() <= len(X) - least_rows
        ),
        default=np.inf,
    )


def pruned_answers(model, X, y, queries):
    """Remove the best node, rescoring each time, and return the answers to the queries."""
    tree, is_classifier = model.tree_, hasattr(model, "classes_")
    answers = model.classes_[tree.value[:, 0].argmax(1)] if is_classifier else tree.value[:, 0, 0]
    paths = model.decision_path(X).tolil().rows

    def ends(paths, removed):
        return [next((node for node in path if node in removed), path[-1]) for path in paths]

    def loss(removed):
        errors = answers[ends(paths, removed)]
        return (errors != y).sum() if is_classifier else ((errors - y) ** 2).sum()

    def inner(node, removed):
        if node not in removed and tree.children_left[node] >= 0:
            yield node
            for child in range(tree.children_left[node], tree.children_right[node] + 1):
                yield from inner(child, removed)

    removed = set()
    while losses := {node: loss(removed | {node}) for node in inner(0, removed)}:
        if losses[best := min(losses, key=losses.get)] > loss(removed):
            break
        removed.add(best)
    return answers[ends(model.decision_path(queries).tolil().rows, removed)], len(losses)
