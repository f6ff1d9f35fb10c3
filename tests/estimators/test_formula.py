import pickle
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.optimize import least_squares
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import arrowgbm as ag
from arrowgbm.evaluation import rmse


def sales(theta, x):
    return theta[0] * x ** expit(theta[1] * x)


def hill(theta, x):
    bottom, top, midpoint, slope = theta
    return bottom + (top - bottom) / (1 + (midpoint / x) ** slope)


def decay(theta, x):
    return theta[0] * np.exp(-theta[1] * x) + theta[2]


def generate_sales_arrays(n_rows=1500, seed=0, low=0.25, high=2.5):
    """Return features Z, target y, model input x and the true parameters."""
    rng = np.random.default_rng(seed)
    Z, x = rng.random((n_rows, 3)), rng.uniform(low, high, n_rows)
    theta = np.exp(0.5 + Z[:, 0]), 0.5 + 2 * Z[:, 1]
    return Z, sales(theta, x) + 0.1 * rng.normal(size=n_rows), x, theta


def generate_sales_frame(n_rows=1500, seed=0):
    Z, y, x, _ = generate_sales_arrays(n_rows, seed)
    frame = pl.DataFrame({"size": Z[:, 0], "reach": Z[:, 1], "spend": x, "sales": y, "weight": 0.5 + Z[:, 2]})
    return frame.with_columns(
        size=pl.format("size {}", (pl.col("size") * 40).floor()),
        reach=pl.when(pl.col("reach") > 0.1).then("reach"),
    )


def create_booster(**settings):
    return ag.FormulaBoost(**{"formula": sales, "n_params": 2, "links": ("log", "identity")} | settings)


@pytest.mark.parametrize("precond", ["full", "diag", "plain"])
@pytest.mark.parametrize("weighted", [False, True])
def test_rounds_equal_per_leaf_gauss_newton_steps(precond, weighted):
    rng = np.random.default_rng(0)
    Z, x = rng.integers(0, 8, (900, 2)), rng.uniform(0.25, 2.5, 900)
    y = sales((2 + Z[:, 0] / 8, 1 + Z[:, 1] / 8), x) + 0.1 * rng.normal(size=900)
    w = rng.uniform(0.2, 3, 900) if weighted else np.ones(900)
    model = create_booster(
        links=("log", "log"), precond=precond, damp=3, n_trees=4, max_depth=1, learning_rate=0.1
    )
    model.fit(Z, y, x, w / w.sum() if weighted else None)
    w /= w.mean()

    start = least_squares(lambda raw: w**0.5 * (sales(np.exp(raw), x) - y), [0, 0], xtol=1e-14, ftol=1e-14).x
    np.testing.assert_allclose(model.model_.base_score, start, atol=1e-4)
    raw, variance = np.tile(model.model_.base_score, (900, 1)), np.cov(y, aweights=w, ddof=0)
    for _ in range(4):
        a, b = np.exp(raw.T)
        f, power = sales((a, b), x), expit(b * x)
        J = np.column_stack([f, f * np.log(x) * power * (1 - power) * b * x])

        def solve_newton_step(rows, J=J, f=f):
            G, H = J[rows].T @ (w * (f - y))[rows], J[rows].T @ (w[:, None] * J)[rows]
            H = {"full": H, "diag": H * np.eye(2), "plain": w[rows].sum() * variance * np.eye(2)}[precond]
            step = -np.linalg.solve(H + 3 * variance * np.eye(2), G)
            return step, -step @ G

        left = max(
            (z <= threshold for z in Z.T for threshold in range(7)),
            key=lambda m: solve_newton_step(m)[1] + solve_newton_step(~m)[1],
        )
        raw += 0.1 * np.where(left[:, None], solve_newton_step(left)[0], solve_newton_step(~left)[0])
    np.testing.assert_allclose(model.model_.predict_raw(Z), raw, atol=1e-5)
    assert model.evals_result_["train"]["rmse"][-1] == pytest.approx(
        rmse(y, model.predict(Z, x), sample_weight=w)
    )


def test_formula_extrapolates_beyond_the_training_range():
    Z, y, x, _ = generate_sales_arrays(6000)
    Z_test, _, x_test, theta = generate_sales_arrays(seed=1, low=3, high=5)
    full, diagonal = (create_booster(precond=precond).fit(Z, y, x) for precond in ("full", "diag"))
    baseline = ag.GBMRegressor(training_policy="manual").fit(np.c_[Z, x], y).predict(np.c_[Z_test, x_test])
    assert rmse(sales(theta, x_test), full.predict(Z_test, x_test)) < 0.1 * rmse(
        sales(theta, x_test), baseline
    )
    errors = [rmse(theta[1], model.predict_params(Z_test)["theta_1"]) for model in (full, diagonal)]
    assert errors[0] < 0.25 * theta[1].std() < errors[1]


def compute_hill_params(Z, y_unit, x_unit):
    return y_unit * (Z[:, 0] * 20 - 5), y_unit * (70 + 40 * Z[:, 1]), x_unit * 3 * 5 ** Z[:, 2], 1 + Z[:, 3]


def compute_decay_params(Z, y_unit, x_unit):
    return y_unit * (50 + 50 * Z[:, 0]), (0.05 + 0.2 * Z[:, 1]) / x_unit, y_unit * 30 * Z[:, 2]


@pytest.mark.parametrize(("y_unit", "x_unit"), [(1, 1), (0.01, 1), (1e-9, 1e4), (1e8, 1e-6)])
@pytest.mark.parametrize(
    ("formula", "compute_params", "links"),
    [
        (hill, compute_hill_params, ("identity", "identity", "log", "log")),
        (decay, compute_decay_params, ("softplus", "log", "identity")),
        (decay, compute_decay_params, ("log", "identity", "identity")),
    ],
)
def test_parameters_are_recovered_at_any_scale(formula, compute_params, links, y_unit, x_unit):
    rng = np.random.default_rng(0)
    Z, x = rng.random((6000, 5)), x_unit * 10 ** rng.uniform(-0.7, 2.3, 6000)
    y = formula(compute_params(Z, y_unit, x_unit), x) + y_unit * rng.normal(size=6000)
    model = ag.FormulaBoost(formula, len(links), links, n_trees=150, n_jobs=1).fit(Z, y, x)
    new = rng.random((1000, 5))
    for estimated, true in zip(
        model.predict_params(new).values(), compute_params(new, y_unit, x_unit), strict=True
    ):
        assert rmse(true, estimated) < 0.25 * true.std()


# name: (formula, link initials, true parameters, their exponents of y_unit, their exponents of x_unit)
CURVES = {
    "quadratic": (lambda t, x: t[0] + t[1] * x + t[2] * x**2, "iii", [-3, 2, 0.5], [1, 1, 1], [0, -1, -2]),
    "peak": (
        lambda t, x: t[0] * np.exp(-(((x - t[1]) / t[2]) ** 2)),
        "lil",
        [9, 6, 0.8],
        [1, 0, 0],
        [0, 1, 1],
    ),
    "gompertz": (
        lambda t, x: t[0] * np.exp(-t[1] * np.exp(-t[2] * x)),
        "lll",
        [9, 8, 0.6],
        [1, 0, 0],
        [0, 0, -1],
    ),
    "weibull": (
        lambda t, x: -t[0] * np.expm1(-((x / t[1]) ** t[2])),
        "sss",
        [9, 4, 2.5],
        [1, 0, 0],
        [0, 1, 0],
    ),
    "large intercept": (decay, "lli", [9, 0.5, 5000], [1, 0, 1], [0, -1, 0]),
    "rise and fall": (
        lambda t, x: t[0] * x ** t[1] * np.exp(-t[2] * x),
        "lii",
        [9, 2, 0.7],
        [1, 0, 0],
        [-2, 0, -1],
    ),
    "negative": (lambda t, x: t[0] * x / (t[1] + x), "il", [-30, 2], [1, 0], [0, 1]),
}


@pytest.mark.parametrize(("y_unit", "x_unit"), [(1.0, 1.0), (1e-9, 1e4), (1e8, 1e-6), (1e-30, 1.0)])
@pytest.mark.parametrize("name", CURVES)
def test_base_score_is_fitted_without_initial_params(name, y_unit, x_unit):
    formula, letters, true_params, y_powers, x_powers = CURVES[name]
    true_params = true_params * y_unit ** np.array(y_powers) * x_unit ** np.array(x_powers)
    links = [{"i": "identity", "l": "log", "s": "softplus"}[letter] for letter in letters]
    x = np.linspace(0.1, 10, 300) * x_unit
    model = ag.FormulaBoost(formula, len(links), links, n_trees=1).fit(
        x[:, None] * 0, formula(true_params, x), x
    )
    np.testing.assert_allclose(model.model_.predict([[0]])[0], true_params, rtol=1e-3)


@pytest.mark.parametrize("link", ["identity", "log", "softplus", "sigmoid"])
def test_each_link_recovers_per_group_parameters(link):
    rng = np.random.default_rng(0)
    group, x = rng.integers(0, 2, 400), rng.uniform(1, 2, 400)
    model = ag.FormulaBoost(lambda theta, x: theta[0] * x, 1, [link], ["slope"], learning_rate=0.5)
    model.fit(group[:, None], np.where(group, 0.9, 0.2) * x, x)
    np.testing.assert_allclose(model.predict_params([[0], [1]])["slope"], [0.2, 0.9], rtol=1e-4)
    np.testing.assert_allclose(model.predict([[1]], [10.0]), 9, rtol=1e-4)


@pytest.mark.parametrize("formula", [lambda t, x: np.sqrt(t[0]) * x, lambda t, x: np.exp(3 * t[0] * x)])
def test_backtracking_halves_steps_that_overshoot_or_leave_the_domain(formula):
    rng = np.random.default_rng(0)
    Z, x = rng.integers(0, 10, (2000, 1)), rng.uniform(0.9, 1.1, 2000)
    y = formula([np.where(Z[:, 0] == 0, 3.0, 0.01)], x)
    model = ag.FormulaBoost(formula, 1, ["identity"], n_trees=25, learning_rate=1, damp=0).fit(Z, y, x)
    losses = model.evals_result_["train"]["rmse"]
    assert (np.diff(losses) <= 1e-12 * losses[0]).all()
    assert rmse(y, model.predict(Z, x)) < 1e-3 * y.std()


def test_redundant_parameters_and_constant_targets_are_fitted():
    Z, y, x, _ = generate_sales_arrays()
    redundant = ag.FormulaBoost(lambda t, x: (t[0] + t[1]) * x, 3, ["identity"] * 3, damp=0).fit(Z, y, x)
    single = ag.FormulaBoost(lambda t, x: t[0] * x, 1, ["identity"], damp=0).fit(Z, y, x)
    assert redundant.score(Z, y, model_input=x) == pytest.approx(single.score(Z, y, model_input=x), abs=0.002)
    for constant in 0.0, 7.0:
        flat = ag.FormulaBoost(decay, 3, ("identity", "log", "identity"), n_trees=5).fit(
            Z, 0 * y + constant, x
        )
        np.testing.assert_allclose(flat.predict(Z, x), constant, atol=1e-4)


def test_initial_params_select_the_local_optimum():
    Z, _, x, _ = generate_sales_arrays()
    for guess in 38, -38:
        model = ag.FormulaBoost(
            lambda t, x: np.cos(t[0] * x / 2), 1, ["identity"], initial_params=[guess], n_trees=1
        )
        assert model.fit(Z, np.cos(19.2 * x), x).model_.base_score == pytest.approx(np.copysign(38.4, guess))


def test_columns_passed_as_arguments_are_excluded_from_features():
    frame = generate_sales_frame()
    named = create_booster(n_trees=20).fit(frame, "sales", "spend", "weight")
    arrays = [frame[name].to_numpy() for name in ("sales", "spend", "weight")]
    from_arrays = create_booster(n_trees=20).fit(frame.select("size", "reach").to_arrow(), *arrays)
    assert named.feature_names_ == ["size", "reach"]
    expected = from_arrays.predict(frame, arrays[1])
    for table in frame, frame.lazy(), frame.to_pandas(), frame.to_arrow().to_reader(400):
        np.testing.assert_array_equal(named.predict(table), expected)
    np.testing.assert_array_equal(named.predict(frame.rename({"spend": "plan"}), "plan"), expected)
    assert named.predict(frame[:0]).shape == (0,)
    folds = cross_val_score(
        create_booster(), frame.drop("sales"), arrays[0], cv=2, params={"model_input": "spend"}
    )
    assert min(folds) > 0.9


def test_default_leaf_size_and_tree_parameters_apply():
    Z, y, x, _ = generate_sales_arrays()
    forest = create_booster(n_trees=5, max_depth=None).fit(Z, y, x).model_.forest
    assert forest.cover.min() == 20 and forest.value.shape[1] == 2 and len(forest.tree_output) == 5
    limited = create_booster(
        n_trees=5, max_depth=None, tree_growth="leaf", max_leaves=6, feature_weights=[0, 1, 1]
    )
    forest = limited.fit(Z, y, x).model_.forest
    assert np.diff(forest.tree_offsets).tolist() == [11] * 5
    assert limited.feature_importances_[0] == 0
    sampled = [
        create_booster(n_trees=5, row_subsample=0.5, seed=seed).fit(Z, y, x).model_.forest for seed in (0, 1)
    ]
    assert sampled[0].cover[0] == pytest.approx(750, abs=60) and sampled[0].cover[0] != sampled[1].cover[0]


def test_model_is_invariant_to_thread_count():
    Z, y, x, _ = generate_sales_arrays(140_000)
    fits = [create_booster(n_trees=2, row_subsample=0.8, n_jobs=n_jobs).fit(Z, y, x) for n_jobs in (1, 3)]
    assert fits[0].artifact_bytes == fits[1].artifact_bytes
    assert fits[1].evals_result_["train"]["rmse"][-1] == pytest.approx(rmse(y, fits[1].predict(Z, x)))


def test_early_stopping_keeps_the_best_round():
    train, test = generate_sales_frame(300), generate_sales_frame(300, seed=1)
    model = create_booster(n_trees=500, learning_rate=0.5)
    eval_sets = [(train, "sales", "spend"), (test, test["sales"], test["spend"].to_numpy())]
    model.fit(train.drop("weight"), "sales", "spend", eval_set=eval_sets, early_stopping_rounds=5)
    losses = model.evals_result_["validation_1"]["rmse"]
    assert model.n_estimators_ == np.argmin(losses) + 1 == len(losses) - 5 < 100
    assert model.best_score_ == pytest.approx(rmse(test["sales"], model.predict(test)))


def test_scheduler_sets_the_learning_rate():
    Z, y, x, _ = generate_sales_arrays()
    scheduled = create_booster(n_trees=3).fit(Z, y, x, callbacks=[ag.LearningRateScheduler(lambda _: 0.4)])
    fixed = create_booster(n_trees=3, learning_rate=0.4).fit(Z, y, x, eval_set=(Z, y, x))
    np.testing.assert_array_equal(scheduled.predict(Z, x), fixed.predict(Z, x))


def test_saved_model_predicts_and_explains_formula_parameters(tmp_path):
    frame, path = generate_sales_frame(), tmp_path / "curve.arrow"
    model = create_booster(n_trees=20, param_names=("a", "b")).fit(frame, "sales", "spend", "weight")
    model.save(path)
    for copy in ag.FormulaBoost.load(path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
        assert clone(copy).fit(frame, "sales", "spend", "weight").artifact_bytes == path.read_bytes()
    from_bytes = ag.FormulaBoost.predict_from_artifact(model.artifact_bytes, frame, model_input="spend")
    np.testing.assert_array_equal(from_bytes, model.predict(frame))
    theta, scored = model.predict_params(frame), ag.load(path).transform(frame)
    np.testing.assert_array_equal(
        scored.select("prediction_a", "prediction_b"), np.c_[theta["a"], theta["b"]]
    )
    expected, values = model.shap_values(frame, include_expected_value=True)
    np.testing.assert_allclose(
        expected + values.sum(axis=1), np.c_[np.log(theta["a"]), theta["b"]], atol=1e-6
    )


@pytest.mark.parametrize("formula", [lambda theta, x: sales(theta, x), partial(sales)])
def test_anonymous_formula_must_be_passed_to_load(formula):
    Z, y, x, _ = generate_sales_arrays(100)
    model = create_booster(formula=formula, n_trees=2).fit(Z, y, x)
    with pytest.raises(ValueError, match=r"load\(path, formula=f\)"):
        ag.FormulaBoost.load(model.artifact_bytes)
    loaded = ag.FormulaBoost.load(model.artifact_bytes, formula=sales)
    np.testing.assert_array_equal(loaded.predict(Z, x), model.predict(Z, x))


def test_load_does_not_import_the_formula_module(tmp_path, monkeypatch):
    (tmp_path / "user_formulas.py").write_text("def line(theta, x):\n    return theta[0] + theta[1] * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    line = __import__("user_formulas").line
    model_bytes = create_booster(formula=line, n_trees=2).fit(*generate_sales_arrays(100)[:3]).artifact_bytes
    assert ag.FormulaBoost.load(model_bytes).formula is line
    del sys.modules["user_formulas"]
    with pytest.raises(ValueError, match=r"user_formulas:line.*formula=f"):
        ag.FormulaBoost.load(model_bytes)
    assert "user_formulas" not in sys.modules
    with pytest.raises(ValueError, match="made by DGBFRegressor"):
        ag.FormulaBoost.load(ag.DGBFRegressor(1, 1).fit(np.eye(3), [1, 2, 3]).artifact_bytes, line)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda theta, x: theta[2], "raised IndexError"),
        (lambda theta, x: np.multiply(x, theta[0], out=x), "read-only"),
        (lambda theta, x: x * np.nan, "non-finite value at the start"),
        (lambda theta, x: theta[0] * np.log(x - 1), "non-finite value at the start"),
        (lambda theta, x: x[:, None], r"returned ndarray of shape \(\d+, 1\)"),
        (lambda theta, x: x[1:], "one real number per row"),
        (lambda theta, x: 1.0, "returned float"),
        (lambda theta, x: None, "returned NoneType"),
        (lambda theta, x: x * 1j, "complex"),
        (lambda theta, x: [x, 1], "formula"),
    ],
)
def test_invalid_formula_errors_state_the_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        create_booster(formula=formula).fit(*generate_sales_arrays(100)[:3])


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "a * x"},
        {"n_params": 3},
        {"links": ("log", "probit")},
        {"links": "log"},
        {"param_names": ("a", "a")},
        {"param_names": ("a",)},
        {"initial_params": (-1, 0)},
        {"precond": "newton"},
        {"damp": -1},
        {"n_trees": 0},
    ],
)
def test_invalid_parameter_errors_name_the_parameter(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        create_booster(**settings).fit(*generate_sales_arrays(100)[:3])


def test_invalid_argument_errors_name_the_argument():
    Z, y, x, _ = generate_sales_arrays(100)
    model = create_booster(n_trees=2)
    with pytest.raises(NotFittedError):
        model.predict(Z, x)
    for call in partial(model.fit, Z, y), partial(clone(model).fit(Z, y, x).predict, Z):
        for invalid_input in None, x[1:], np.c_[x, x], np.r_[np.nan, x[1:]], "spend":
            with pytest.raises(ValueError, match="model_input"):
                call(model_input=invalid_input)
    for arguments, message in [
        ({"eval_set": [(Z, y)]}, "triple"),
        ({"eval_set": [(Z, y, -x)]}, "non-finite value"),
        ({"early_stopping_rounds": 3}, "eval_set"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(Z, y, x, **arguments)
    with pytest.raises(ValueError, match="one number per row"):
        model.fit(Z, np.c_[y, y], x)
    with pytest.raises(ValueError, match=r"non-finite value in predict.*x = -1"):
        model.fit(Z, y, x).predict(Z[:2], [1, -1])
