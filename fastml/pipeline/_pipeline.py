import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from fastml._core import params
from fastml._core.estimator import Estimator
from fastml._core.optional_methods import OptionalMethod
from fastml._runtime.config import config_context, get_config
from fastml._runtime.kinds import Array
from fastml.pipeline import _routing, _steps
from fastml.pipeline._steps import STEPS, NamedSteps, is_skipped


class _if_last_step_has(OptionalMethod):
    def why_absent(self, model: "Pipeline", name: str) -> str | None:
        return None if model._has(name) else "its last step lacks it"


class Pipeline(Estimator):
    """Transformers, each feeding the next, and a last step whose methods the pipeline takes on.

    The steps are fitted in place. `pipeline["name"]`, `pipeline[0]` and `pipeline[:-1]` give them,
    and "name__parameter" reaches their parameters and the arguments of their `fit`.

    Parameters
    ----------
    steps : list of (name, estimator)
        None or "passthrough" skips a step. Any library's will do, but only fastml's can be saved.
    transform_input : None
        Transforming other arguments than X is not supported.
    memory : joblib.Memory, path or None
        A hint. Nothing is cached.
    verbose : bool
        Whether the steps show progress bars while they are fitted.

    Attributes
    ----------
    named_steps : dict
    classes_ : those of the last step
    n_features_in_, feature_names_in_ : those of the first step
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "steps": STEPS,
        "transform_input": params.Rule("None, as it is not supported", params.NONE.accepts),
        "memory": params.MEMORY,
        "verbose": params.VERBOSE,
    }

    def __init__(
        self, steps: Any, *, transform_input: None = None, memory: Any = None, verbose: bool = False
    ) -> None:
        self.steps = steps
        self.transform_input = transform_input
        self.memory = memory
        self.verbose = verbose

    @property
    def named_steps(self) -> NamedSteps:
        return NamedSteps(self.steps if STEPS.accepts(self.steps) else ())

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return type(self)(**self.get_params(deep=False) | {"steps": self.steps[key]})
        return self.named_steps[key] if isinstance(key, str) else self.steps[key][1]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, and with `deep` each step and its parameters."""
        found = super().get_params()
        for name, step in self.named_steps.items() if deep else ():
            inner = step.get_params() if hasattr(step, "get_params") else {}
            found |= {name: step} | {f"{name}__{key}": value for key, value in inner.items()}
        return found

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments, replace steps by name, or set "name__parameter"."""
        super().set_params(**{key: params.pop(key) for key in self._rules if key in params})
        if unknown := [key for key in params if key.partition("__")[0] not in self.named_steps]:
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for estimator Pipeline. Valid parameters are: "
                f"{list(self.get_params())}."
            )
        if params.keys() & self.named_steps.keys():
            self.steps = [(name, params.pop(name, step)) for name, step in self.steps]
        for name, step in self.named_steps.items():
            prefix = f"{name}__"
            if own := {
                k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)
            }:
                if is_skipped(step):
                    raise ValueError(f"Step {name!r} is skipped, so it has no {list(own)}.")
                step.set_params(**own)
        return self

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each step to what the steps before it make of X."""
        self._fit("fit", X, y, params)
        return self

    @_if_last_step_has
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and return what the last step makes of X."""
        return self._fit("fit_transform", X, y, params)

    @_if_last_step_has
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and return the last step's labels for X."""
        return self._fit("fit_predict", X, y, params)

    def _fit(self, method: str, X: Any, y: Any, given: dict[str, Any]) -> Any:
        self._check_params()
        _steps.check_steps(self.steps, self._rules)
        routes, (last_name, last) = _routing.route(self, method, given), self.steps[-1]
        progress = bool(self.verbose) or get_config()["progress"]
        with _steps.restored_on_failure(self.steps), config_context(progress=progress):
            for name, step in _used(self.steps[:-1]):
                X = _steps.fit_transform(step, X, y, routes[name])
            if is_skipped(last):
                return X
            if method == "fit_transform":
                return _steps.fit_transform(last, X, y, routes[last_name])
            return getattr(last, method)(X, y, **routes[last_name][method])

    def _use(self, method: str, X: Any, given: dict[str, Any], *more: Any) -> Any:
        routes, (last_name, last) = _routing.route(self, method, given), self.steps[-1]
        for name, step in _used(self.steps[:-1]):
            X = step.transform(X, **routes[name]["transform"])
        return (
            X if is_skipped(last) else getattr(last, method)(X, *more, **routes[last_name][method])
        )

    @_if_last_step_has
    def predict(self, X: Any, **params: Any) -> Any:
        """Transform X, and call the last step's `predict`."""
        return self._use("predict", X, params)

    @_if_last_step_has
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Transform X, and call the last step's `predict_proba`."""
        return self._use("predict_proba", X, params)

    @_if_last_step_has
    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """Transform X, and call the last step's `predict_log_proba`."""
        return self._use("predict_log_proba", X, params)

    @_if_last_step_has
    def decision_function(self, X: Any, **params: Any) -> Any:
        """Transform X, and call the last step's `decision_function`."""
        return self._use("decision_function", X, params)

    @_if_last_step_has
    def score_samples(self, X: Any) -> Any:
        """Transform X, and call the last step's `score_samples`."""
        return self._use("score_samples", X, {})

    @_if_last_step_has
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Transform X, and call the last step's `score`."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._use("score", X, params | weights, y)

    @_if_last_step_has
    def transform(self, X: Any, **params: Any) -> Any:
        """Pass X through every step."""
        return self._use("transform", X, params)

    @_if_last_step_has
    def inverse_transform(self, X: Any, **params: Any) -> Any:
        """Pass X back through every step."""
        routes = _routing.route(self, "inverse_transform", params)
        for name, step in reversed(_used(self.steps)):
            X = step.inverse_transform(X, **routes[name]["inverse_transform"])
        return X

    def _has(self, method: str) -> bool:
        if not STEPS.accepts(self.steps):
            return False
        if method == "inverse_transform":
            return all(hasattr(step, method) for _, step in _used(self.steps))
        transforms = method in ("transform", "fit_transform")
        return hasattr(self[-1], method) or (
            transforms and (is_skipped(self[-1]) or hasattr(self[-1], "transform"))
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` makes."""
        for _, step in _used(self.steps):
            input_features = step.get_feature_names_out(input_features)
        return input_features

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make every transformer return "pandas" or "polars" frames, or arrays by "default"."""
        for _, step in _used(self.steps):
            if hasattr(step, "transform"):
                step.set_output(transform=transform)
        return self

    @property
    def classes_(self) -> Array:
        return self[-1].classes_

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        return self._end(0).n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self._end(0).feature_names_in_

    def _end(self, which: int) -> Any:
        """Return the first or the last step that is not skipped, or None."""
        used = _used(self.named_steps.items())
        return used[which][1] if used else None

    def get_metadata_routing(self) -> Any:
        """Return where metadata goes, for scikit-learn."""
        return _routing.metadata_router(_used(self.steps[:-1]), _used(self.steps[-1:]))

    def __sklearn_is_fitted__(self) -> bool:
        last = self._end(-1)
        if hasattr(last, "__sklearn_is_fitted__"):
            return last.__sklearn_is_fitted__()
        return last is None or any(name.endswith("_") for name in vars(last))

    def __sklearn_clone__(self) -> Self:
        clone = copy.copy(self)
        if STEPS.accepts(self.steps):
            clone.steps = type(self.steps)((name, _steps.unfitted(s)) for name, s in self.steps)
        return clone

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import get_tags

        tags = super().__sklearn_tags__()
        steps = [step for step in self.named_steps.values() if hasattr(step, "__sklearn_tags__")]
        if not steps:
            return tags
        each = list(map(get_tags, steps))
        if steps[-1] is self[-1]:
            tags = copy.deepcopy(each[-1])
        tags.input_tags = copy.deepcopy(each[0].input_tags)
        tags.input_tags.sparse = all(one.input_tags.sparse for one in each)
        return tags


def _used(steps: Any) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in steps if not is_skipped(step)]


def make_pipeline(
    *steps: Any, memory: Any = None, transform_input: None = None, verbose: bool = False
) -> Pipeline:
    """Return a Pipeline whose steps are named after their classes, in lower case."""
    kinds = [step if isinstance(step, str) else type(step).__name__.lower() for step in steps]
    names = [
        f"{kind}-{kinds[:at].count(kind) + 1}" if kinds.count(kind) > 1 else kind
        for at, kind in enumerate(kinds)
    ]
    named = list(zip(names, steps, strict=True))
    return Pipeline(named, transform_input=transform_input, memory=memory, verbose=verbose)
