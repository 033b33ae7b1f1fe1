"""ROC curves, screes and the cost of a fit."""

from typing import Any

import numpy as np

from fastml._core import params, targets
from fastml._runtime.kinds import Array
from fastml.plot._canvas import GREY, Axes, axes, count_along, first_attribute, last_step, plain

# A curve is drawn to within 1 / _DETAIL of the width of its plot.
_DETAIL = 2000
# Up to so many points get a mark or a bar each.
_FEW = 60
_MOST_IN_LEGEND = 12
# The name of each history, and the iteration of its first value.
_HISTORIES = {
    "cost_history_": ("cost", 0),
    "inertia_history_": ("distortion", 1),
    "lower_bounds_": ("mean log-likelihood", 0),
    "loglike_": ("log-likelihood", 1),
}


def roc(
    y_true: Any,
    y_score: Any,
    *,
    label: Any = None,
    pos_label: Any = None,
    sample_weight: Any = None,
    confidence: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a ROC curve, with its area and DeLong's interval in the legend.

    With a column of scores for each of more than two classes, each is drawn against the rest. Call
    it again with the same `ax` and another `label` to compare models. Weights give no interval.
    """
    from fastml._drivers.roc import area
    from fastml.metrics._intervals import CONFIDENCE, area_interval

    (CONFIDENCE | params.NONE).check("confidence", confidence)
    curves = _ranked_classes(y_true, y_score, pos_label, sample_weight)
    ax = axes(ax, (5.5, 5.5))
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    for name, (positives, negatives) in curves.items():
        text = f"AUC {(found := area(positives, negatives)):.3f}"
        if confidence and sample_weight is None and min(positives.total, negatives.total) > 1:
            low, high = area_interval(positives, negatives, found, confidence, "logit")
            text += f" ({100 * confidence:g}% interval {low:.3f} to {high:.3f})"
        title = ", ".join(plain(each, 24) for each in (label, name) if each is not None)
        ax.plot(*_outline(positives, negatives), label=(title and f"{title}: ") + plain(text))
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    lines, texts = (each[:_MOST_IN_LEGEND] for each in ax.get_legend_handles_labels())
    legend = ax.legend(lines, texts, loc="lower right", fontsize="small")
    if (count := len(ax.get_legend_handles_labels()[0])) > len(lines):
        legend.set_title(f"{len(lines)} of {count} curves")
    legend.set_in_layout(False)  # or a wide one would shrink the plot without end
    return ax


def _ranked_classes(y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any) -> dict:
    from fastml._drivers.roc import rank
    from fastml.metrics._inputs import columns_of
    from fastml.metrics._scores import Scored

    scored = Scored(y_true, y_score, sample_weight)
    if (width := scored.scores[0].size) <= 2 or scored.truth.ndim == 2 or pos_label is not None:
        curves = {None: scored.binary(pos_label)}
    else:
        codes = columns_of(scored.truth, None, width, "y_score")
        classes = enumerate(targets.encode_labels(scored.truth)[0])
        curves = {
            name: rank(scored.scores[:, j], codes == j, scored.weights) for j, name in classes
        }
    if not all(ranked.total for pair in curves.values() for ranked in pair):
        raise ValueError("A ROC curve needs positives and negatives, and y_true lacks one of them.")
    return curves


def _outline(positives: Any, negatives: Any) -> Array:
    """Return the rates at the points on either side of each short stretch of the curve."""
    from fastml._drivers.roc import each_block

    def thin(steps: Any) -> Array:
        rates = np.array([steps.false / negatives.total, steps.true / positives.total])
        stretches = ((rates[0] + rates[1]) * _DETAIL).astype(np.int32)
        ends = np.flatnonzero(stretches[1:] != stretches[:-1])
        return rates[:, np.union1d(np.append(ends, ends + 1), [0, len(stretches) - 1])]

    return np.hstack(each_block(thin, positives, negatives))


def scree(source: Any, *, ax: Axes | None = None) -> Axes:
    """Draw what each further cluster or component gains.

    `source` is the result of `kmeans_scree` or `bic_curve`, whose choice is marked, or a fitted PCA
    or another model with `explained_variance_ratio_`.
    """
    from fastml.model_selection import BicCurve, Scree

    if isinstance(source, Scree):
        ax = _choice(axes(ax), *source, "elbow")
        ax.set(xlabel="clusters", ylabel="distortion", ylim=(0, None))
    elif isinstance(source, BicCurve):
        ax = _choice(axes(ax), *source, "lowest")
        ax.set(xlabel="components", ylabel="BIC")
    else:
        wanted = "the result of kmeans_scree or bic_curve, or a model like PCA"
        shares = first_attribute(source, ["explained_variance_ratio_"], wanted)[1]
        ax, edges = axes(ax), np.arange(len(shares) + 1) + 0.5
        if len(shares) <= _FEW:
            ax.bar(edges[1:] - 0.5, shares, label="each")
        else:
            ax.stairs(shares, edges, fill=True, label="each")
        marker = "." if len(shares) <= _FEW else ""
        ax.plot(edges[1:] - 0.5, np.cumsum(shares), "C1", marker=marker, label="together")
        ax.set(xlabel="components", ylabel="share of the variance", ylim=(0, 1.02))
    count_along(ax.xaxis)
    ax.legend(loc="center right")
    return ax


def _choice(ax: Axes, ks: Array, values: Array, chosen: int, name: str) -> Axes:
    ax.plot(ks, values, marker="o")
    ax.axvline(chosen, color=GREY, linestyle="--", linewidth=1, label=f"{name} at {chosen}")
    return ax


def cost(model: Any, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the objective of an iterative fit at each iteration.

    It takes the linear models that iterate, k-means in full or by batches, mixtures and factor
    analysis.
    """
    wanted = "a model that was fitted by iterating, and not solved directly"
    attribute, history = first_attribute(model, _HISTORIES, wanted)
    (name, first), step, ax = _HISTORIES[attribute], "iteration", axes(ax)
    if hasattr(last_step(model), "t_"):
        step, first = "epoch", 1
    elif hasattr(last_step(model), "n_steps_"):
        step = "batch"
    iterations, marker = np.arange(len(history)) + first, "." if len(history) <= _FEW else ""
    ax.plot(iterations, history, marker=marker, label=None if label is None else plain(label))
    ax.set(xlabel=step, ylabel=name)
    count_along(ax.xaxis)
    if label is not None:
        ax.legend(loc="best")
    return ax
