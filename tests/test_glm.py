"""Logistic regression and the other families, against optimality conditions and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import sklearn.linear_model as theirs
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, softmax
from statsmodels.othermod.betareg import BetaModel

from fastml._drivers import glm_curvature
from fastml._drivers.families import FAMILIES, LINKS
from fastml._drivers.glm_problem import Model, Problem, Sample
from fastml._drivers.likelihoods import likelihood_of
from fastml.exceptions import ConvergenceWarning
from fastml.linear_model import (
    Family,
    GammaRegressor,
    GeneralizedLinearModel,
    LogisticRegression,
    PoissonRegressor,
)

pytestmark = pytest.mark.filterwarnings(
    "error::fastml.exceptions.ConvergenceWarning", "ignore:The .* link function does not respect"
)
either_storage = pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])


def draw(family, rng, n=300, d=3):
    X = rng.uniform(-1, 1, (n, d))
    score = X[:, 0] / 2 - X[:, 1] / 3
    shares = softmax(np.c_[score, -score, 0 * score + 0.3], 1)
    return X, {
        "gaussian": lambda: rng.normal(3 + score, 0.3),
        "bernoulli": lambda: rng.binomial(1, expit(score)) * 1.0,
        "poisson": lambda: rng.poisson(np.exp(1.5 + score)) * 1.0,
        "gamma": lambda: rng.gamma(4, np.exp(score) / 4),
        "exponential": lambda: rng.exponential(np.exp(score)),
        "beta": lambda: rng.beta(6 * expit(score + 1), 6 * expit(-score - 1)),
        "multinomial": lambda: rng.multinomial(1, shares) * 1.0,
        "dirichlet": lambda: np.array([rng.dirichlet(5 * row) for row in shares]),
    }[family]()


def classes_of(X, k, rng):
    scores = X @ rng.normal(size=(X.shape[1], k)) * 2 / np.sqrt((X * X).sum(1).mean())
    return (scores + rng.gumbel(size=scores.shape)).argmax(1)


def assert_optimal(model, X, y, tolerance, weights=1.0):
    """The gradient, in standard errors of its own, must vanish or lie within the L1 penalty."""
    proba = model.predict_proba(X)[:, -len(model.coef_) :]
    errors = (proba - (y[:, None] == model.classes_[-len(model.coef_) :])).T * weights
    l1, l2 = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    X = X - X.mean(0) * model.fit_intercept
    gradient = errors @ X + l2 * model.coef_ + l1 * np.sign(model.coef_)
    excess = np.maximum(abs(gradient) - l1 * (model.coef_ == 0), 0)
    assert (excess <= tolerance * np.sqrt((X * X).sum(0) + l2)).all()
    assert not model.fit_intercept or abs(errors.sum(1)).max() < tolerance * np.sqrt(len(y))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("name", "link"),
    [
        *((name, family.default_link) for name, family in FAMILIES.items()),
        *(("bernoulli", link) for link in ("probit", "cloglog")),
        *(("gamma", link) for link in ("identity", "inverse", "sqrt")),
    ],
)
def test_derivatives_agree_with_finite_differences(name, link, rng):
    X, y = draw(name, rng, 75)
    model = Model(likelihood_of(FAMILIES[name](), LINKS.get(link)), True, 0.7, 0.0)
    problem = Problem(Sample(X, y, rng.random(75), rng.random((75, 1)) / 9), model)
    params = problem.null_params() + rng.normal(size=problem.shape) / 20
    changes = 1e-6 * np.eye(params.size).reshape(-1, *params.shape)
    sides = [(problem.evaluate(params + h), problem.evaluate(params - h)) for h in changes]
    slopes = [(up.objective - down.objective) / 2e-6 for up, down in sides]
    assert_allclose(problem.evaluate(params).gradient.ravel(), slopes, 1e-6, 1e-6)
    if link == FAMILIES[name].default_link and name not in ("beta", "dirichlet"):
        bends = [(up.gradient - down.gradient).ravel() / 2e-6 for up, down in sides]
        assert_allclose(glm_curvature.hessian(problem), bends, 1e-6, 1e-6)


@either_storage
@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "gd"])
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_each_solver_reaches_the_optimum_in_any_units(l1_ratio, k, solver, wrap, rng):
    X = rng.normal(size=(400, 9)) * (rng.random((400, 9)) < 0.7)
    y, weights = classes_of(X, k, rng), rng.integers(0, 3, 400)
    X[:, :3] = X[:, :3] * [1e7, 1e-9, 1] + [1.7e9, 0, 1e6]
    model = LogisticRegression(C=0.1, l1_ratio=l1_ratio, solver=solver, max_iter=300, tol=1e-5)
    assert_optimal(model.fit(wrap(X), y, weights), X, y, 1e-4, weights)
    assert (model.coef_ == 0).any() == (l1_ratio > 0)


@pytest.mark.kernels
@pytest.mark.parametrize(("k", "l1_ratio"), [(2, 0), (3, 0), (2, 1)])
def test_sampled_hessians_miss_no_rare_column(k, l1_ratio, rng):
    X = rng.normal(size=(90_000, 33))
    X[:, 1] += 30 * X[:, 0]
    y = classes_of(X, k, rng)
    X[:, 2] = np.arange(len(X)) % 9001 == 7
    assert_optimal(LogisticRegression(C=100, l1_ratio=l1_ratio).fit(X, y), X, y, 5e-3)


@either_storage
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("k", "l1_ratio"), [(2, 0), (3, 0), (3, 1)])
def test_more_columns_than_a_hessian_can_hold(k, l1_ratio, centred, wrap, rng):
    X = sp.random_array((200, 3000), density=0.02, rng=rng).toarray()
    y = classes_of(X, k, rng)
    model = LogisticRegression(C=5, l1_ratio=l1_ratio, fit_intercept=centred)
    assert_optimal(model.fit(wrap(X), y), X, y, 2e-3)


@pytest.mark.parametrize(("k", "centred"), [(2, True), (2, False), (3, True)])
def test_wide_rows_under_a_weak_penalty_take_few_steps(k, centred, rng):
    X = 100 * rng.random((60, 8)) @ rng.random((8, 900)) + 10 * rng.random((60, 900))
    y, weights = np.arange(60) % k, rng.integers(1, 4, 60)
    model = LogisticRegression(fit_intercept=centred).fit(X, y, weights)
    centre = X.mean(0) * centred
    basis = np.linalg.qr((X - centre).T)[0]
    exact = LogisticRegression(fit_intercept=centred, solver="newton").fit(
        (X - centre) @ basis, y, weights
    )
    assert_allclose(
        model.decision_function(X), exact.decision_function((X - centre) @ basis), atol=5e-3
    )
    assert len(model.cost_history_) < 80


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 4}])
def test_the_objective_is_scikit_learns(class_weight, k, rng):
    X = rng.normal(size=(200, 4))
    y, options = classes_of(X, k, rng), {"C": 0.3, "class_weight": class_weight}
    ours = LogisticRegression(**options).fit(X, y)
    peer = theirs.LogisticRegression(solver="newton-cg", tol=1e-12, **options).fit(X, y)
    for method in "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(getattr(ours, method)(X), getattr(peer, method)(X), atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "name"), [(PoissonRegressor, "poisson"), (GammaRegressor, "gamma")]
)
def test_thin_names_agree_with_scikit_learn(cls, name, rng):
    (X, y), weights = draw(name, rng), rng.random(300)
    ours = cls(alpha=0.1).fit(X, y, weights)
    peer = getattr(theirs, cls.__name__)(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(
        X, y, weights
    )
    assert_allclose(ours.predict(X), peer.predict(X), 1e-7)
    assert_allclose(ours.score(X, y, weights), peer.score(X, y, weights), 1e-7)


@pytest.mark.parametrize("k", [2, 3])
def test_separable_classes(k, rng):
    X = rng.normal(size=(90, 3))
    y = X[:, :k].argmax(1)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticRegression(penalty=None).fit(X, y)
    assert model.score(X, y) == 1 and np.isfinite(model.predict_log_proba(X)).all()
    assert LogisticRegression().fit(X * 1e9, y).score(X * 1e9, y) == 1


def test_a_class_that_is_soon_certain_does_not_end_the_fit(rng):
    X, y = 30 * rng.normal(size=(12, 600)), np.minimum(np.arange(12) // 2, 2)
    sparse, dense = (LogisticRegression().fit(form, y) for form in (sp.csr_array(X), X))
    assert_allclose(sparse.cost_history_[-1], dense.cost_history_[-1], 1e-4)


def test_dependent_columns_and_a_class_without_weight(rng):
    X = rng.normal(size=(300, 2))
    y = classes_of(X, 3, rng)
    wide = np.c_[X, X[:, 0] * 3, np.full(300, 0.1)]
    model = LogisticRegression(C=np.inf).fit(wide, y, y < 2)
    assert_allclose(model.coef_[:, 0], 3 * model.coef_[:, 2], atol=1e-4)  # a tie is shared evenly
    got = model.predict_proba(wide)
    wanted = LogisticRegression(C=np.inf).fit(X[y < 2], y[y < 2]).predict_proba(X)
    assert_allclose(got[:, :2], wanted, atol=1e-6)


def test_a_warm_start_and_too_few_iterations(rng):
    X, y = draw("bernoulli", rng)
    model = LogisticRegression(warm_start=True).fit(X + 50, y)
    assert model.n_iter_ > 1 == model.fit(X + 50, y).n_iter_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        LogisticRegression(max_iter=1).fit(X, y)


@given(st.sampled_from(["poisson", "gamma", "gaussian"]), st.integers(-9, 9))
def test_the_unit_of_the_target_moves_the_intercept_alone(name, power):
    X, y = draw(name, np.random.default_rng(0))
    plain, scaled = (
        GeneralizedLinearModel(name, "log").fit(X, y * unit) for unit in (1, 10.0**power)
    )
    assert_allclose(scaled.predict(X), plain.predict(X) * 10.0**power, 1e-6)


_LINKS = sm.families.links


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("name", "link", "peer"),
    [
        ("gaussian", "auto", sm.families.Gaussian()),
        ("bernoulli", "auto", sm.families.Binomial()),
        ("bernoulli", "probit", sm.families.Binomial(_LINKS.Probit())),
        ("bernoulli", "cloglog", sm.families.Binomial(_LINKS.CLogLog())),
        ("poisson", "auto", sm.families.Poisson()),
        ("poisson", "sqrt", sm.families.Poisson(_LINKS.Sqrt(), check_link=False)),
        ("gamma", "auto", sm.families.Gamma(_LINKS.Log())),
        ("gamma", "inverse", sm.families.Gamma()),
        ("exponential", "auto", sm.families.Gamma(_LINKS.Log())),
    ],
)
def test_families_agree_with_statsmodels(name, link, peer, centred, rng):
    (X, y), weights, offset = draw(name, rng), rng.integers(1, 4, 300), rng.random(300) / 9
    design = sm.add_constant(X)
    options = {"tol": 1e-13, "scale": 1.0 if name == "exponential" else None}
    peer = sm.GLM(y, design, peer, offset, freq_weights=weights).fit(**options)
    model = GeneralizedLinearModel(name, link, fit_intercept=centred, inference=True)
    ours = model.fit(X if centred else design, y, weights, offset).summary()
    assert_allclose(ours.estimates, peer.params, atol=1e-6)
    assert_allclose(ours.standard_errors, peer.bse, 1e-5)
    assert_allclose(
        [ours.deviance, ours.aic, ours.dispersion], [peer.deviance, peer.aic, peer.scale], 1e-6
    )
    assert_allclose(model.predict(X if centred else design, offset), peer.fittedvalues, 1e-5)
    assert not centred or ours.null_deviance == pytest.approx(peer.null_deviance)
    if ours.statistic_name == "z":
        assert_allclose(
            np.c_[ours.p_values, ours.confidence_intervals],
            np.c_[peer.pvalues, peer.conf_int()],
            atol=1e-5,
        )


def test_multinomial_and_beta_agree_with_statsmodels(rng):
    X, marks = draw("multinomial", rng)
    peer = sm.MNLogit(marks, sm.add_constant(X)).fit(disp=0)
    labels = np.array(list("abc"))[marks.argmax(1)]
    for ours in (
        GeneralizedLinearModel("multinomial", inference=True).fit(X, labels).summary(),
        GeneralizedLinearModel("multinomial", inference=True)
        .fit(X, 2 * marks, np.full(300, 0.5))
        .summary(),
        LogisticRegression(C=np.inf, inference=True).fit(X, labels).summary(),
    ):
        assert_allclose(ours[2:4], [peer.params.T.ravel(), peer.bse.T.ravel()], atol=1e-6)
        assert_allclose([ours.aic, ours.null_deviance], [peer.aic, -2 * peer.llnull])
    assert ours.terms[5] == "c vs a: x0"
    X, y = draw("beta", rng)
    beta = BetaModel(y, sm.add_constant(X), link_precision=_LINKS.Identity())
    peer = beta.fit([1, 0.5, -0.3, 0, 6], method="newton", disp=0)
    ours = GeneralizedLinearModel("beta", inference=True).fit(X, y).summary()
    assert_allclose(ours[2:4], [peer.params, peer.bse], 1e-5, 1e-6)
    assert_allclose(ours.aic, peer.aic)


def test_dirichlet_maximises_scipys_density(rng):
    X, y = draw("dirichlet", rng, 40, 2)

    def loss(free):
        counts = (
            softmax(np.c_[np.zeros(40), sm.add_constant(X) @ free[:6].reshape(2, 3).T], 1) * free[6]
        )
        return -sum(map(scipy.stats.dirichlet.logpdf, y, counts))

    model = GeneralizedLinearModel("dirichlet", inference=True).fit(X, y)
    ours = model.summary()
    assert loss(ours.estimates) == pytest.approx(-ours.log_likelihood)
    assert minimize(loss, ours.estimates).fun > loss(ours.estimates) - 1e-9
    assert ours.estimates[-1] == model.precision_ and 0 < model.score(X, y) < 1


def test_warpbreaks(outside_file):
    table = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "warpbreaks.csv"))
    X = pd.get_dummies(table[["wool", "tension"]])[["wool_B", "tension_M", "tension_H"]]
    ours = PoissonRegressor(alpha=0, inference=True).fit(X, table.breaks).summary()
    assert_allclose(ours.estimates, [3.69196, -0.20599, -0.32132, -0.51849], atol=5e-6)
    assert_allclose(ours.standard_errors, [0.04541, 0.05157, 0.06027, 0.06396], atol=5e-6)
    assert_allclose(
        [ours.deviance, ours.null_deviance, ours.aic], [210.39, 297.37, 493.06], atol=5e-3
    )


def test_a_new_family_is_one_small_class(rng):
    class InverseGaussian(Family):
        default_link, bounds = "log", (0, np.inf)

        def variance(self, mean):
            return mean**3

        def deviance(self, y, mean):
            return (y - mean) ** 2 / (y * mean**2)

    X, y = draw("gamma", rng)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.InverseGaussian(_LINKS.Log())).fit(tol=1e-13)
    assert_allclose(
        GeneralizedLinearModel(InverseGaussian()).fit(X, y).coef_, peer.params[1:], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bernoulli", 2),
        ("poisson", -1),
        ("gamma", 0),
        ("exponential", 0),
        ("beta", 1),
        ("multinomial", -1),
        ("dirichlet", 0),
    ],
)
def test_a_target_out_of_range_is_refused_by_name(name, value, rng):
    X, y = draw(name, rng, 20)
    y[7] = value
    with pytest.raises(ValueError, match=f"row 7.* {name} family"):
        GeneralizedLinearModel(name).fit(X, y)


def test_a_missing_value_among_many_is_named(rng):
    X = np.zeros((200_001, 10))
    X[77, 3] = np.nan
    with pytest.raises(ValueError, match="row 77, column 3"):
        LogisticRegression().fit(X, np.arange(len(X)) % 2)


def test_summary_says_what_it_needs(rng):
    X, y = draw("bernoulli", rng)
    with pytest.raises(ValueError, match="inference=True"):
        LogisticRegression().fit(X, y).summary()
    with pytest.raises(ValueError, match="unpenalised"):
        LogisticRegression(inference=True).fit(X, y)


@either_storage
@pytest.mark.parametrize("C", [np.inf, 1e6, 1])
def test_census_dummies_with_rare_and_separated_categories(C, wrap, outside_file):
    table = pd.read_csv(outside_file("FASTML_REFERENCE_DIR", "adult_train.csv.gz"))
    y, X = table.pop("income").to_numpy(), pd.get_dummies(table).to_numpy(float)
    assert_optimal(LogisticRegression(C=C).fit(wrap(X), y), X, y, 1e-3)


@pytest.mark.parametrize("name", ["poisson", "gamma", "gaussian"])
def test_targets_far_from_zero(name, rng):
    X, y = draw("gaussian", rng)
    got = GeneralizedLinearModel(name).fit(X, y + 1e9).predict(X) - 1e9
    assert_allclose(got, sm.OLS(y, sm.add_constant(X)).fit().fittedvalues, atol=1e-4)


def test_text_labels_for_the_bernoulli_family(rng):
    X, y = draw("bernoulli", rng)
    labels = pd.Series(["no", "yes"]).take(y.astype(int))
    named, plain = (GeneralizedLinearModel("bernoulli").fit(X, each) for each in (labels, y))
    assert named.score(X, labels) == plain.score(X, y) and list(named.classes_) == ["no", "yes"]
