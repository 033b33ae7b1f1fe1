from traits import Traits

_PENALISED = Traits(own_defaults=("solver",), indifferent_to=("origin",))
_STOCHASTIC = Traits(own_defaults=("learning_rate",), indifferent_to=("origin",))

TRAITS = {
    "Ridge": Traits(indifferent_to=("origin",)),
    "LogisticRegression": _PENALISED,
    "PoissonRegressor": _PENALISED,
    "GammaRegressor": _PENALISED._replace(target=lambda y: y + 1),
    "SGDRegressor": _STOCHASTIC,
    "SGDClassifier": _STOCHASTIC,
}
