"""Classify the rows of a raw table: python examples/tabular.py [table.csv target_column]

Text, dates and gaps go in as they are. It needs pandas and matplotlib, and writes tabular.png.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib import pyplot

from fastml import metrics, plot
from fastml.ensemble import RandomForestClassifier
from fastml.model_selection import train_test_split
from fastml.tree import DecisionTreeClassifier

if len(sys.argv) > 1:
    X = pd.read_csv(sys.argv[1])
    y = X.pop(sys.argv[2])
else:
    rng, n = np.random.default_rng(0), 8000
    plan, calls = rng.choice(["monthly", "yearly", "trial"], n), rng.poisson(1.5, n)
    days, bill = rng.integers(2000, size=n), rng.gamma(9, 6, n)
    risk = 2 * (plan == "trial") - 2 * (plan == "yearly") + 0.8 * calls + days / 700 + bill / 30
    y = np.where(risk + rng.logistic(size=n) > 6, "left", "stayed")
    X = pd.DataFrame({"plan": plan, "calls": calls, "bill in $": bill})
    X = X.mask(rng.random(X.shape) < 0.05).assign(joined=np.datetime64("2020-01-01") + days)

X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
models = {
    "tree": DecisionTreeClassifier(max_depth=3, random_state=0),
    "forest": RandomForestClassifier(min_samples_leaf=5, random_state=0),
}
figure, (left, right) = pyplot.subplots(
    1, 2, figsize=(16, 6), width_ratios=[1, 2], layout="constrained"
)
for name, model in models.items():
    predicted = model.fit(X_train, y_train).predict(X_test)
    error = 1 - metrics.accuracy_score(y_test, predicted)
    low, high = metrics.error_interval(y_test, predicted)
    print(f"{name}: error {error:.1%}, and from {low:.1%} to {high:.1%} on future rows")
    print(metrics.confusion_matrix(y_test, predicted), "for", model.classes_.tolist())
    plot.roc(y_test, model.predict_proba(X_test), label=name, ax=left)
plot.tree(models["tree"], ax=right)
figure.savefig("tabular.png")
