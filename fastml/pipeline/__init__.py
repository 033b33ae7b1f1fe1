"""Chain transformers and a model, to be fitted, used and saved as one."""

from fastml.pipeline._pipeline import Pipeline, make_pipeline

__all__ = ["Pipeline", "make_pipeline"]
