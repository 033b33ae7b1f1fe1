"""Components or centres, as images."""

import math
from typing import Any

import numpy as np

from fastml._core import params
from fastml._core.matrices import check_matrix
from fastml._runtime.memory import densified
from fastml.plot._canvas import Axes, axes, first_attribute

_ROWS = ("components_", "cluster_centers_", "means_", "coef_")


def components(
    source: Any, shape: tuple[int, ...] | None = None, *, count: int = 16, ax: Axes | None = None
) -> Axes:
    """Draw the first `count` components, centres or rows of a matrix as numbered images.

    `shape` is (height, width), or (height, width, 3) for colour, and by default square. Each image
    has its own scale. Where values have both signs, red is positive, white zero and blue negative.
    """
    params.integer(1).check("count", count)
    if not params.ARRAY.accepts(source):
        source = first_attribute(source, _ROWS, "a matrix, or a model like PCA or k-means")[1]
    if np.ndim(source) > 2:
        shape, source = shape or np.shape(source)[1:], np.reshape(source, (len(source), -1))
    elif np.ndim(source) == 1:
        source = np.reshape(source, (1, -1))
    rows = densified(check_matrix(source[:count], "source")).astype(float)
    shape = (math.isqrt(rows.shape[1]),) * 2 if shape is None else tuple(shape)
    if len(shape) < 2 or shape[2:] not in ((), (3,)) or math.prod(shape) != rows.shape[1]:
        raise ValueError(
            f"Rows of {rows.shape[1]} values are no images of shape {shape}. Pass "
            "shape=(height, width), or (height, width, 3)."
        )
    is_signed = rows.min() < -1e-6 * rows.max()
    images = rows / np.maximum(abs(rows).max(axis=1, keepdims=True), 1e-300)
    images = (images + 1) / 2 if is_signed else images.clip(0)

    (height, width), n_across = shape[:2], math.ceil(math.sqrt(len(rows)))
    n_down = -(-len(rows) // n_across)
    across, down = 1.08, height / width + 0.22  # from one image to the next, in their widths
    ax = axes(ax, (7, min(7 * n_down * down / (n_across * across), 14)))
    for number, image in enumerate(images):
        left, top = number % n_across * across, number // n_across * down
        extent = left, left + 1, top + height / width, top
        colours = "RdBu_r" if is_signed else "gray"
        ax.imshow(image.reshape(shape), colours, vmin=0, vmax=1, extent=extent, origin="upper")
        ax.text(
            left + 0.5, top - 0.02, number, ha="center", va="bottom", size=min(9, 60 / n_across)
        )
    ax.set(xlim=(0, n_across * across - 0.08), ylim=(n_down * down - 0.22, -0.22))
    ax.set_axis_off()
    return ax
