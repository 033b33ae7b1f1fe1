"""Hand keyword arguments to the steps that they are for."""

from collections import defaultdict
from typing import Any

from fastml._core import sklearn_bridge

# For each step's name, the keyword arguments of each of its methods.
Routes = dict[str, dict[str, dict[str, Any]]]

_FITS = ("fit", "fit_transform", "fit_predict")
_USES = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score", "transform")


def route(pipeline: Any, method: str, given: dict[str, Any]) -> Routes:
    """In a fit, "step__name" goes to that step. Other methods pass all to their last step.

    While scikit-learn's routing is enabled, the steps' requests decide instead.
    """
    routes: Routes = defaultdict(lambda: defaultdict(dict))
    if not given:
        return routes
    if sklearn_bridge.setting("enable_metadata_routing", "") and method != "score_samples":
        from sklearn.utils.metadata_routing import process_routing

        for name, methods in process_routing(pipeline, method, **given).items():
            routes[name].update(methods)
    elif method in _FITS:
        for key, value in given.items():
            name, _, parameter = key.partition("__")
            if not parameter or name not in pipeline.named_steps:
                raise ValueError(
                    f"Pipeline.{method} does not accept the {key} parameter. Name the step that it "
                    f"is for, as in {pipeline.steps[-1][0]}__{parameter or key}."
                )
            for callee in _FITS:
                routes[name][callee][parameter] = value
    else:
        routes[pipeline.steps[-1][0]][method] = given
    return routes


def metadata_router(transformers: list, last: list) -> Any:
    """Tell scikit-learn which method of each step is called by each of the pipeline's."""
    from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

    def fitting(step: Any) -> list[str]:
        return ["fit_transform"] if hasattr(step, "fit_transform") else ["fit", "transform"]

    router = MetadataRouter(owner="Pipeline")
    for position, (name, step) in enumerate(transformers + last):
        if position < len(transformers):
            calls = dict.fromkeys(_FITS, fitting(step)) | {use: ["transform"] for use in _USES}
        else:
            calls = {each: [each] for each in _FITS + _USES} | {"fit_transform": fitting(step)}
        mapping = MethodMapping().add(caller="inverse_transform", callee="inverse_transform")
        for caller, callees in calls.items():
            for callee in callees:
                mapping.add(caller=caller, callee=callee)
        router.add(method_mapping=mapping, **{name: step})
    return router
