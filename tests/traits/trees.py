from traits import Traits

_RAW = {"accepts": ("text", "dates"), "other_meanings": ("categorical numbers",)}
_FOREST = Traits(params={"n_estimators": 8}, **_RAW)

TRAITS = {
    "DecisionTreeClassifier": Traits(**_RAW),
    "DecisionTreeRegressor": Traits(**_RAW),
    "ID3Classifier": Traits(**_RAW),
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
}
