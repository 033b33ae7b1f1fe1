from . import Traits

# gamma="scale" depends a little on the columns' means, unless one of them is far off.
_KERNEL = Traits(indifferent_to=("unit",))
# The penalty on the weights and the intercept has its meaning in the user's units.
_LINEAR = Traits(indifferent_to=())

TRAITS = {
    "SVC": _KERNEL._replace(own_defaults=("probability",)),
    "SVR": _KERNEL,
    "LinearSVC": _LINEAR,
    "LinearSVR": _LINEAR,
}
