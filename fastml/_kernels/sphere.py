"""Places on a sphere as unit vectors, whose chords have the order of the arcs between them."""

import math

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output

# Rounding to float32 can take a pole past pi / 2.
_MOST_LATITUDE, _MOST_LONGITUDE = math.pi / 2 + 1e-6, math.tau + 1e-6


@kernel
def unit_vectors(places: Array, out: Output) -> int:
    """Convert latitudes and longitudes in radians. Return 0 if one is out of range."""
    for i in range(len(places)):
        latitude, longitude = places[i, 0], places[i, 1]
        if abs(latitude) > _MOST_LATITUDE or abs(longitude) > _MOST_LONGITUDE:
            return 0
        ring = math.cos(latitude)
        out[i, 0], out[i, 1] = ring * math.cos(longitude), ring * math.sin(longitude)
        out[i, 2] = math.sin(latitude)
    return 1
