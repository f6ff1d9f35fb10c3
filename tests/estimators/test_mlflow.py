"""A round trip through MLflow's default skops format, on a local store."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    module = pytest.importorskip("mlflow")
    module.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    return module


def test_logged_model_scores_the_same(mlflow):
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"age": rng.normal(size=300), "plan": rng.choice(["a", "b"], 300)})
    y = np.where(X["age"] + (X["plan"] == "a") > 0.5, "yes", "no")
    classifier = ag.GBMClassifier(training_policy="fast", n_jobs=1).fit(X, y)
    with mlflow.start_run():
        logged = mlflow.sklearn.log_model(
            classifier,
            name="churn",
            skops_trusted_types=[
                "arrowgbm.estimators.classifier.GBMClassifier",
                "arrowgbm.model.model.Model",
            ],
            pip_requirements=["arrowgbm"],
        )
    assert logged.flavors["sklearn"]["serialization_format"] == "skops"
    assert mlflow.sklearn.load_model(logged.model_uri).to_bytes() == classifier.to_bytes()
    served = mlflow.pyfunc.load_model(logged.model_uri)
    np.testing.assert_array_equal(served.predict(X.to_pandas()), classifier.predict(X))
