"""An unoptimized NumPy implementation of gradient boosting as the manual defines it."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax

DEFAULTS = {
    "objective": "squared_error",
    "quantile_alpha": 0.5,
    "tweedie_variance_power": 1.5,
    "lambda_l1": 0,
    "feature_weights": None,
    "interaction_constraints": (),
    "leaf_model": "constant",
    "leaf_solver": "standard",
    "dro_radius": 0.05,
    "neutralization": "none",
    "factor_neutralization_lambda": 1e-6,
    "factor_penalty": 0,
    "training_mode": "auto",
    "morph_rate": 0.1,
    "evolution_pressure": 0.2,
    "info_score_weight": 0.3,
    "morph_warmup_iters": 5,
    "depth_penalty_base": 0.9,
    "balance_penalty": True,
    "lr_schedule": "constant",
    "lr_warmup_frac": 0.1,
    "dart_normalize_type": "tree",
}


def compute_weighted_quantile(values, weights, alpha):
    return np.quantile(values, alpha, weights=weights, method="inverted_cdf")


class Reference:
    """Fits on construction; `scores` is rows x outputs. The test supplies the random choices:

    `sample_rows(round, gradients)` returns the row multipliers; `dropped_rounds[round]` lists DART's drops.
    """

    def __init__(
        self, X, y, overrides, *, weight, offset=None, factors=None, sample_rows=None, dropped_rounds=None
    ):
        self.X, self.weight, self.factors = X, weight, factors
        self.params = params = SimpleNamespace(**DEFAULTS | overrides)
        self.power = {"poisson": 1, "gamma": 2, "tweedie": params.tweedie_variance_power}.get(
            params.objective
        )
        self.y = (
            np.eye(y.max() + 1)[y] if params.objective == "softmax" else y.reshape(len(X), -1).astype(float)
        )
        if params.neutralization == "pre_target":
            self.y = self.neutralize(self.y)
        self.alphas = np.broadcast_to(
            params.quantile_alpha, max(np.size(params.quantile_alpha), self.y.shape[1])
        )
        self.y = np.broadcast_to(self.y, (len(X), len(self.alphas)))
        offset = np.zeros(self.y.shape) if offset is None else offset.reshape(self.y.shape)
        initial_scores = offset + self.compute_base_score(offset)
        self.averages, self.gradients, self.hessians = {}, [], []
        steps, self.tree_weights = [], np.zeros(params.n_estimators)
        for t in range(params.n_estimators):
            dropped = [] if dropped_rounds is None else dropped_rounds[t]
            f = initial_scores + sum(
                self.tree_weights[i] * step for i, step in enumerate(steps) if i not in dropped
            )
            steps.append(self.compute_learning_rate(t) * self.fit_round(t, f, sample_rows))
            K = len(dropped)
            self.tree_weights[t] = 1 / (K + 1)
            self.tree_weights[dropped] *= (K if params.dart_normalize_type == "tree" else 1) / (K + 1)
        self.scores = initial_scores + sum(
            weight * step for weight, step in zip(self.tree_weights, steps, strict=True)
        )

    def neutralize(self, z):
        F, W = self.factors, np.diag(self.weight)
        ridge = self.params.factor_neutralization_lambda * np.eye(F.shape[1])
        return z - F @ np.linalg.solve(F.T @ W @ F + ridge, F.T @ W @ z)

    def compute_derivatives(self, f):
        y, name = self.y, self.params.objective
        if self.power:
            positive_term, negative_term = np.exp((2 - self.power) * f), y * np.exp((1 - self.power) * f)
            return positive_term - negative_term, (2 - self.power) * positive_term + (
                self.power - 1
            ) * negative_term
        if name in ("logistic", "softmax"):
            P = expit(f) if name == "logistic" else softmax(f, axis=1)
            return P - y, P * (1 - P)
        if name in ("quantile", "absolute_error"):
            return np.where(y > f, -self.alphas, 1 - self.alphas) * (y != f), np.ones_like(f)
        limit = [self.compute_huber_delta(r) for r in (y - f).T] if name == "huber" else np.inf
        return np.clip(f - y, np.negative(limit), limit), np.ones_like(f)

    def compute_huber_delta(self, residuals):
        return compute_weighted_quantile(np.abs(residuals), self.weight, 0.9)

    def compute_base_score(self, offset):
        name, all_rows = self.params.objective, np.ones(len(offset), bool)
        if name == "softmax":
            return np.log(np.average(self.y, axis=0, weights=self.weight))
        constants = []
        for k, r in enumerate((self.y - offset).T):
            median = compute_weighted_quantile(r, self.weight, 0.5)
            if name in ("quantile", "absolute_error", "huber"):
                constants.append(median + self.renew_leaf_values(r - median, all_rows, k))
            else:

                def compute_squared_gradient(c, k=k):
                    return (self.weight @ self.compute_derivatives(offset + c)[0][:, k]) ** 2

                constants.append(minimize_scalar(compute_squared_gradient, (-1, 1), tol=1e-12).x)
        return np.array(constants)

    def renew_leaf_values(self, residuals, rows, k):
        r, w = residuals[rows], self.weight[rows]
        if self.params.objective != "huber":
            return compute_weighted_quantile(r, w, self.alphas[k])
        median, limit = compute_weighted_quantile(r, w, 0.5), self.compute_huber_delta(residuals)
        return median + np.average(np.clip(r - median, -limit, limit), weights=w)

    def compute_learning_rate(self, t):
        T, peak = self.params.n_estimators, self.params.learning_rate
        if self.params.lr_schedule == "constant":
            return peak
        U = max(1, round(self.params.lr_warmup_frac * T))
        warmup = peak * np.arange(1, U + 1) / U
        return np.r_[warmup, peak * (0.505 + 0.495 * np.cos(np.linspace(0, np.pi, T - U)))][t]

    def fit_round(self, t, f, sample_rows):
        params, w = self.params, self.weight[:, None]
        g, h = self.compute_derivatives(f)
        if params.neutralization in ("per_round_gradient", "split_penalty"):
            g = self.neutralize(g)
        multiplier = np.ones(len(f)) if sample_rows is None else sample_rows(t, g * w)
        g, h = g * w * multiplier[:, None], h * w * multiplier[:, None]
        self.gradients.append(g[multiplier > 0])
        self.hessians.append(h[multiplier > 0])
        self.progress, self.is_after_warmup = t / params.n_estimators, t >= params.morph_warmup_iters
        self.active, step = multiplier > 0, np.zeros_like(f)
        for k in range(f.shape[1]):
            self.g, self.h = g[:, k], h[:, k]
            moments = np.array([self.g[self.active].mean(), self.g[self.active].std()])
            self.gradient_mean, self.gradient_std = self.averages[k] = (
                0.95 * self.averages.get(k, moments) + 0.05 * moments
            )
            for rows, path in self.grow_leaves(np.ones(len(f), bool), []):
                step[rows, k] = self.compute_leaf_step(rows, path, self.y[:, k] - f[:, k], k)
        return step

    def compute_sums(self, masks):
        """Return the thresholded gradient sum, the regularized hessian sum and the row count."""
        masks = masks & self.active
        G, m, threshold = masks @ self.g, masks.sum(-1), self.params.lambda_l1
        if self.params.leaf_solver == "dro":
            threshold += self.params.dro_radius * np.sqrt(np.maximum(masks @ self.g**2 - G**2 / m, 0))
        return np.sign(G) * np.maximum(np.abs(G) - threshold, 0), masks @ self.h + self.params.lambda_l2, m

    def compute_gains(self, rows, left, feature):
        params, right = self.params, rows & ~left
        (G, H, m), (GL, HL, mL), (GR, HR, mR) = map(self.compute_sums, (rows, left, right))
        gain = GL**2 / HL + GR**2 / HR - G**2 / H
        if params.training_mode == "morph" and self.is_after_warmup:
            c = params.info_score_weight * np.tanh(3 * self.progress)
            information_gain = (
                self.compute_information(GL, mL)
                + self.compute_information(GR, mR)
                - self.compute_information(G, m)
            )
            gain = (1 - c) * gain + c * information_gain * m * self.gradient_std**2 / H
            min_child_fraction = np.minimum(mL, mR) / m
            gain = np.where(
                params.balance_penalty & (min_child_fraction < 0.1),
                gain * (0.5 + 5 * min_child_fraction),
                gain,
            )
        if params.feature_weights is not None:
            gain = gain * params.feature_weights[feature]
        if params.neutralization == "split_penalty":
            F = self.factors * self.active[:, None]
            exposure = (-GL / HL)[:, None] * (left @ F) + (-GR / HR)[:, None] * (right @ F)
            gain = gain - params.factor_penalty * (exposure**2).sum(1) / m
        return gain

    def compute_information(self, G, m):
        z = np.abs(G / m - self.gradient_mean) / self.gradient_std
        return m * z * np.log1p(z) / (1 + self.params.evolution_pressure * self.progress)

    def is_path_allowed(self, features):
        groups = [set(group) for group in self.params.interaction_constraints]
        grouped = set(features) & set().union(*groups)
        return not grouped or any(grouped <= group for group in groups)

    def grow_leaves(self, rows, path):
        best = 1e-9, None, None
        for feature, x in enumerate(self.X.T if len(path) < self.params.max_depth else ()):
            left = rows & (x <= np.unique(x[rows & self.active])[:-1, None])
            sizes = (left & self.active).sum(1)
            left = left[np.minimum(sizes, (rows & self.active).sum() - sizes) >= self.params.min_data_in_leaf]
            if len(left) and self.is_path_allowed([*path, feature]):
                split_gains = self.compute_gains(rows, left, feature)
                if split_gains.max() > best[0]:
                    best = split_gains.max(), left[split_gains.argmax()], feature
        _, left, feature = best
        if left is None:
            return [(rows, path)]
        return self.grow_leaves(left, [*path, feature]) + self.grow_leaves(rows & ~left, [*path, feature])

    def compute_leaf_step(self, rows, path, residuals, k):
        params, (G, H, _), linear = self.params, self.compute_sums(rows), np.zeros(len(rows))
        value = -G / H
        if params.leaf_model == "linear":
            linear[rows] = self.compute_linear_term(
                self.X[rows][:, sorted(set(path))], self.g[rows], self.h[rows]
            )
            if params.objective in ("quantile", "absolute_error"):
                linear *= compute_weighted_quantile(np.abs(residuals), self.weight, 0.5)
        if self.power or params.objective in ("logistic", "softmax"):
            value, linear = np.clip(value, -5, 5), linear * 5 / max(np.abs(linear).max(), 5)
        if params.objective in ("quantile", "absolute_error", "huber"):
            value = self.renew_leaf_values(residuals - linear, rows, k)
        shrinkage = params.depth_penalty_base ** (len(path) / 3) * (1 - params.morph_rate * self.progress)
        return (value + linear[rows]) * (shrinkage if params.training_mode == "morph" else 1)

    def compute_linear_term(self, X, g, h):
        Z = X[:, np.ptp(X[h > 0], axis=0) > 0]
        Z = Z - np.average(Z, axis=0, weights=h)
        Z = Z / np.sqrt(np.average(Z**2, axis=0, weights=h))
        return Z @ -np.linalg.solve(
            Z.T @ (h[:, None] * Z) + self.params.lambda_l2 * np.eye(Z.shape[1]), Z.T @ g
        )
