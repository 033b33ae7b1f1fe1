"""What is drawn is read back from the Axes, and held against the model."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.metrics import roc_auc_score

from fastml import metrics, plot
from fastml.cluster import AgglomerativeClustering, HierarchicalKMeans, KMeans, MiniBatchKMeans
from fastml.decomposition import PCA
from fastml.linear_model import SGDRegressor
from fastml.mixture import GaussianMixture
from fastml.model_selection import BicCurve, Scree
from fastml.pipeline import make_pipeline
from fastml.preprocessing import StandardScaler
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor


@pytest.fixture
def ax():
    return Figure(dpi=40).subplots()


@pytest.fixture
def data(rng):
    y = np.arange(300) % 3
    return rng.normal(size=(300, 3)) + 8 * np.eye(3)[y], y


def shown(ax):
    """Return the figure as SVG, in which text that is not taken as a formula stays whole."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(out := io.StringIO(), format="svg")
    return out.getvalue()


def test_roc_of_many_rows_has_few_points_and_the_same_area(ax, rng):
    y = rng.random(300_000) < 0.1
    scores = np.maximum(rng.normal(size=len(y)) + y, 0)
    assert plot.roc(y, scores, ax=ax) is ax
    false, true = ax.lines[-1].get_data()
    area, (low, high) = roc_auc_score(y, scores), metrics.roc_auc_interval(y, scores)
    assert len(false) < 9000 and abs(np.trapezoid(true, false) - area) < 1e-5
    assert f"AUC {area:.3f} (95% interval {low:.3f} to {high:.3f})" in shown(ax)


def test_roc_of_each_class_with_weights(ax, data):
    scores, y, weights = np.sin(data[0]), data[1], np.arange(300)
    plot.roc(y + 5, scores, sample_weight=weights, ax=ax)
    areas = [roc_auc_score(y == j, scores[:, j], sample_weight=weights) for j in range(3)]
    assert ax.get_legend_handles_labels()[1] == [f"{j + 5}: AUC {areas[j]:.3f}" for j in range(3)]


@pytest.mark.parametrize("kind", [Scree, BicCurve])
def test_scree_marks_the_choice(kind, ax):
    plot.scree(kind(np.array([1, 2, 4]), np.array([9.0, 2, 3]), 2), ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 9], [2, 2], [4, 3]]
    assert ax.lines[1].get_xdata()[0] == 2


@pytest.mark.parametrize("width", [4, 64])
def test_scree_and_images_of_principal_components(width, ax, rng):
    model = make_pipeline(StandardScaler(), PCA()).fit(rng.normal(size=(100, width)))
    plot.scree(model, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), model[-1].explained_variance_ratio_.cumsum())
    images = plot.components(model, count=3, ax=Figure().subplots()).images
    for image, row in zip(images, model[-1].components_[:3], strict=True):
        assert_allclose(image.get_array().ravel(), 0.5 + row / abs(row).max() / 2)


def test_images_that_already_have_a_shape(ax):
    pictures = np.arange(48).reshape(2, 2, 4, 3)
    assert_allclose(plot.components(pictures, ax=ax).images[1].get_array(), pictures[1] / 47)


def test_cost(ax, data):
    model = KMeans(9, random_state=0).fit(data[0])
    assert_array_equal(plot.cost(model, ax=ax).lines[0].get_ydata(), model.inertia_history_)
    model = SGDRegressor(random_state=0).fit(*data)
    assert plot.cost(model, ax=ax).lines[1].get_xdata()[[0, -1]].tolist() == [1, model.n_iter_]
    model = MiniBatchKMeans(3, batch_size=100, random_state=0).fit(data[0])
    batches, estimates = plot.cost(model, ax=ax).lines[2].get_data()
    assert batches[-1] == model.n_steps_ and ax.get_xlabel() == "batch"
    assert_allclose(estimates.mean(), model.inertia_, 0.1)


def test_many_long_names_leave_room_for_the_roc_curves(rng):
    y = np.array([f"{number} " * 40 for number in range(30)]).repeat(2)
    ax = plot.roc(y, rng.random((60, 30)), ax=Figure((4, 4), layout="constrained").subplots())
    assert "12 of 30 curves" in shown(ax) and ax.get_position().width > 0.7


@pytest.mark.parametrize("max_leaves", [7, 40])
def test_dendrogram_agrees_with_scipy(max_leaves, ax, data):
    model = AgglomerativeClustering(3).fit(data[0][:40])
    plot.dendrogram(model, max_leaves=max_leaves, ax=ax)
    wanted = hierarchy.dendrogram(model.linkage_matrix_, max_leaves, "lastp", no_plot=True)
    assert [label.get_text() for label in ax.get_xticklabels()] == wanted["ivl"]
    corners = {tuple(line[1]) for line in ax.collections[0].get_segments()}
    links = zip(wanted["icoord"], wanted["dcoord"], strict=True)
    assert corners == {(x[at] / 10 - 0.5, y[at]) for x, y in links for at in (1, 2)}
    assert len(np.unique(ax.collections[0].get_colors(), axis=0)) == 3 + 1


def test_dendrograms_of_a_long_chain_and_of_a_tree_of_centres(ax, data):
    steps = np.arange(200_000)
    chain = np.column_stack([steps + 1, np.append(0, steps[1:] + len(steps)), steps, steps + 2])
    assert "(199,972)" in shown(plot.dendrogram(chain, ax=ax))
    model = HierarchicalKMeans(3, random_state=0).fit(data[0])
    assert shown(plot.dendrogram(model, ax=Figure().subplots())).count(">(100)<") == 3


def test_decision_boundary_lies_where_the_model_changes(ax, rng):
    X = pl.DataFrame(rng.random((50_000, 3)) * [1, 1, 100] + [0, 0, 1e9], ["a", "b", "c"])
    y = np.where((X["c"] > 1e9 + 30) & (X["b"] > 0.1), "far", "near")
    model = DecisionTreeClassifier().fit(X, y)
    plot.decision_boundary(model, X, y, features=("a", "c"), resolution=111, ax=ax)
    image, points = ax.images[0].get_array(), ax.collections[0]
    assert np.flatnonzero((image[1:, 0] != image[:-1, 0]).any(axis=1)).tolist() in ([34], [35])
    assert_allclose(ax.get_ylim(), [1e9 - 5, 1e9 + 105], 0, 0.1)
    is_near = points.get_offsets()[:, 1] < 1e9 + 30
    assert len(is_near) < 5005 and (points.get_facecolors()[is_near] == image[0, 0]).all()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_decision_boundary_holds_text_at_its_most_frequent_value(form, ax):
    x, plan = np.arange(400) % 100, np.repeat(["rare", "usual"], [100, 300])
    X = form({"plan": plan, "x": x, "z": x % 2, "day": np.zeros(400, "M8[us]")})
    model = DecisionTreeRegressor().fit(X, np.where(plan == "usual", x > 50, -1))
    image = plot.decision_boundary(model, X, features=("x", "z"), ax=ax).images[0].get_array()
    assert image[0, [0, -1]].tolist() == [0, 1]


def test_decision_boundary_of_a_regressor(ax, data):
    model = DecisionTreeRegressor(max_depth=1).fit(data[0], data[0][:, 0])
    image = plot.decision_boundary(model, data[0], ax=ax).images[0].get_array()
    assert_allclose(image[0, [0, -1]], model.predict([[-9, 0, 0], [19, 0, 0]]))


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_are_at_one_and_two_deviations(kind, ax, rng):
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3))
    plot.ellipses(GaussianMixture(covariance_type=kind).fit(X), X, features=(2, 0), ax=ax)
    whole = np.cov(X.T, ddof=0)
    whole = {"diag": whole * np.eye(3), "spherical": np.eye(3) * whole.trace() / 3}.get(kind, whole)
    precision = np.linalg.inv(whole[np.ix_([2, 0], [2, 0])])
    for reach, patch in zip((1, 2), ax.patches, strict=True):
        gaps = patch.get_xy() - X.mean(axis=0)[[2, 0]]
        assert_allclose((gaps @ precision * gaps).sum(axis=1), reach**2, 1e-3)


def test_a_large_tree_is_cut_or_refused(ax, rng):
    model = DecisionTreeRegressor().fit(X := np.arange(5000.0)[:, None], X[:, 0])
    boxes = [text.get_text() for text in plot.tree(model, ax=ax).texts if "row" in text.get_text()]
    assert len(boxes) == 15 and boxes[0] == "2499.50\n5,000 rows\nfeature_0?"
    with pytest.raises(ValueError, match="max_depth"):
        plot.tree(model, max_depth=20, ax=ax)


@pytest.mark.parametrize("word", ["$5 to $9", r"$\bad$", r"_a\$"])
def test_words_are_shown_as_they_are(word, data):
    X, y = pd.DataFrame(data[0][:, :2], columns=[word, "b"]), np.array([word, "b", "c"])[data[1]]
    model, axes = DecisionTreeClassifier().fit(X, y), Figure(dpi=40).subplots(2, 3).flat
    plot.roc(y == "b", X["b"], label=word, ax=axes[0])
    plot.cost(KMeans(2).fit(X), label=word, ax=axes[1])
    plot.decision_boundary(model, X, resolution=9, ax=axes[2])
    plot.ellipses(GaussianMixture().fit(X), ax=axes[3])
    plot.dendrogram(hierarchy.ward(X[:3]), labels=y[:3], ax=axes[4])
    plot.tree(DecisionTreeClassifier().fit(X[[word]], y == word), max_depth=0, ax=axes[5])
    assert shown(axes[0]).count(word) == 7


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.roc([1, 1], [0, 1]), "lacks"),
        (lambda: plot.cost(KMeans()), "Is it fitted"),
        (lambda: plot.components(np.ones((2, 6))), "shape="),
        (lambda: plot.dendrogram([[0, 2, 1, 2]]), "earlier clusters"),
        (lambda: plot.decision_boundary(KMeans(), np.eye(2), features=(0, 2)), "features"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match='extra "plot"'):
        plot.roc([0, 1], [0, 1])
