"""Fit, predict and search on a Dask cluster. docs/large-data.md is the guide.

It needs Dask, which the extra `dask` installs, and a `dask.distributed.Client`.
"""

from fastml.distributed._fit import fit
from fastml.distributed._index import ShardedIndex
from fastml.distributed._predict import predict

__all__ = ["ShardedIndex", "fit", "predict"]
