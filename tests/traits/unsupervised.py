from . import Traits

TRAITS = {
    "GaussianMixture": Traits(own_defaults=("reg_covar",)),
    "LinearDiscriminantAnalysis": Traits(own_defaults=("tol",)),
}
