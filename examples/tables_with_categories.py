"""Classify the rows of a data frame that has text categories and gaps, then deploy the model."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fastimpl as xgb

# Deliveries are late more often by road, on long routes and in winter.
rng, n = np.random.default_rng(0), 5_000
X = pd.DataFrame(
    {
        "carrier": pd.Categorical(rng.choice(["air", "rail", "road", None], n)),
        "season": pd.Categorical(rng.choice(["spring", "summer", "autumn", "winter"], n)),
        "distance [km]": rng.gamma(2, 300, n),
    }
)
delay = 2 * (X["carrier"] == "road") + (X["season"] == "winter") + X["distance [km]"] / 500
y = np.where(delay + rng.normal(0, 0.3, n) > 2, "late", "on time")
X_rest, X_test, y_rest, y_test = train_test_split(X, y, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X_rest, y_rest, random_state=0)

model = xgb.XGBClassifier(n_estimators=500, max_depth=3, early_stopping_rounds=10)
model.fit(X_train, y_train, eval_set=[(X_valid, y_valid)], verbose=False)
accuracy = model.score(X_test, y_test)
print(f"accuracy {accuracy:.3f} after {model.best_iteration + 1} rounds")

# The file keeps the labels, the categories and the best round.
with tempfile.TemporaryDirectory() as folder:
    model.save_model(Path(folder, "deliveries.json"))
    deployed = xgb.XGBClassifier()
    deployed.load_model(Path(folder, "deliveries.json"))

# Categories are matched by value, and an unseen one counts as missing.
new = pd.DataFrame({"carrier": ["road", "drone"], "season": "summer", "distance [km]": [900, 40]})
answers = deployed.predict(new).tolist()
contributions, _ = xgb.interpret.shap_values(deployed, new)
print(answers, "chiefly because of", new.columns[np.abs(contributions).argmax(axis=1)].tolist())
