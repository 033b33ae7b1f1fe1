from fastml.impute import SimpleImputer
from fastml.neighbors import KNeighborsClassifier
from fastml.preprocessing import StandardScaler

from . import Traits

_STEPS = [("scale", StandardScaler()), ("fill", SimpleImputer()), ("vote", KNeighborsClassifier())]

TRAITS = {"Pipeline": Traits(params={"steps": _STEPS})}
