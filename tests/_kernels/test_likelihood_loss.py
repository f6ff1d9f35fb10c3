"""The likelihood, Cox and concordance kernels, against SciPy and NumPy references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from arrowgbm._kernels.gradients.cox_loss import RiskSets
from arrowgbm._kernels.gradients.likelihood_loss import Family, compute_likelihood
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

N_ROWS, DF, STEP = 2500, 5.0, 1e-5
POOL = ThreadPool(1)


def create_distribution(family, location, log_dispersion):
    dispersion = np.exp(log_dispersion)
    match family:
        case Family.STUDENT_T:
            return stats.t(DF, location, dispersion)
        case Family.NEGATIVE_BINOMIAL:
            return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(location)))
        case Family.CENSORED_GUMBEL:
            return stats.gumbel_l(location - dispersion * np.log(np.log(2)), dispersion)
    return stats.norm(location, dispersion)


def compute_reference_losses(family, y, event, location, log_dispersion):
    """Return each row's loss, without the terms that the kernel omits."""
    distribution = create_distribution(family, location, log_dispersion)
    if family == Family.NEGATIVE_BINOMIAL:
        return -distribution.logpmf(y) - special.gammaln(y + 1)
    if family in (Family.NORMAL, Family.STUDENT_T):
        return create_distribution(family, 0, 0).logpdf(0) - distribution.logpdf(y)
    return -np.where(event, distribution.logpdf(y), distribution.logsf(y))


def run_kernel(family, y, location, log_dispersion, **arguments):
    gradients, hessians = np.empty((2, len(y)), np.float32)
    outputs = {"gradients": gradients, "hessians": hessians}
    sums = compute_likelihood(family, y, location, log_dispersion, 0, POOL, df=DF, **outputs, **arguments)
    return sums, gradients, hessians


@pytest.mark.parametrize("parameter", [0, 1])
@pytest.mark.parametrize("family", Family)
def test_gradients_match_finite_differences(family, parameter):
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, [[3], [1.5]], (2, N_ROWS))
    y = create_distribution(family, parameters[0], parameters[1] + 0.7).rvs(random_state=rng).astype(float)
    event, weights = 1.0 * (rng.random(N_ROWS) < 0.5), rng.uniform(0.5, 2, N_ROWS)
    sums, gradients, hessians = run_kernel(
        family, y, *parameters, event=event, weights=weights, differentiate_dispersion=parameter == 1
    )
    steps = (
        STEP * np.eye(2)[parameter][:, None] * (np.exp(parameters[1].clip(max=0)) if parameter == 0 else 1)
    )
    losses, above, below = (
        weights * compute_reference_losses(family, y, event, *(parameters + k * steps)) for k in (0, 1, -1)
    )
    assert sums[0] == pytest.approx(losses.sum(), rel=1e-6)
    assert_allclose(gradients, (above - below) / (2 * steps[parameter]), rtol=1e-4, atol=1e-4)
    derivative_sums = [values.sum(dtype=float) for values in (gradients, hessians)]
    assert_allclose(sums[1 + 2 * parameter : 3 + 2 * parameter], derivative_sums, rtol=1e-4)


@pytest.mark.parametrize("family", Family)
def test_hessians_estimate_the_fisher_information(family):
    rng, parameters = np.random.default_rng(0), np.repeat([[1.5], [-0.5]], 50_000, axis=1)
    y = create_distribution(family, *parameters).rvs(random_state=rng).astype(float)
    censoring = rng.normal(2, 1, len(y)) if family >= Family.CENSORED_NORMAL else np.inf
    y, event = np.minimum(y, censoring), 1.0 * (y <= censoring)
    for is_dispersion, tolerance in (False, 0.05), (True, 0.05 if family <= Family.STUDENT_T else 0.3):
        _, gradients, hessians = run_kernel(
            family, y, *parameters, event=event, differentiate_dispersion=is_dispersion
        )
        assert hessians.mean() == pytest.approx(np.square(gradients).mean(), rel=tolerance)


def test_negative_binomial_is_accurate_near_the_poisson_limit():
    y, location = np.array([0.0, 3, 1e6]), np.log([2, 2, 1e6])
    sums, gradients, _ = run_kernel(
        Family.NEGATIVE_BINOMIAL, y, location, np.full(3, -20.0), differentiate_dispersion=True
    )
    assert sums[0] == pytest.approx((np.exp(location) - y * location).sum(), abs=0.01)
    assert_allclose(gradients, np.exp(-20) / 2 * (y - (y - np.exp(location)) ** 2), rtol=0.01, atol=1e-7)


def compute_efron_loss(time, event, weights, scores):
    risks, loss = weights * np.exp(scores), -(weights * event) @ scores
    for event_time in np.unique(time[event > 0]):
        is_tied = (time == event_time) & (event > 0)
        fractions = np.arange(is_tied.sum()) / is_tied.sum()
        denominators = risks[time >= event_time].sum() - fractions * risks[is_tied].sum()
        loss += weights[is_tied].mean() * np.log(denominators).sum()
    return loss


@pytest.mark.parametrize(("n_rows", "n_times"), [(1, 1), (60, 1), (60, 1000), (5000, 12)])
def test_cox_gradients_match_finite_differences(n_rows, n_times):
    rng = np.random.default_rng(0)
    time, event = 1.0 * rng.integers(n_times, size=n_rows), 1.0 * (rng.random(n_rows) < 0.7)
    weights, scores = rng.uniform(0.5, 2, n_rows), rng.normal(size=n_rows)
    gradients, hessians = np.empty((2, n_rows), np.float32)
    loss = RiskSets(time, event, weights).compute_loss(scores, gradients, hessians, ThreadPool(3))
    assert loss == pytest.approx(compute_efron_loss(time, event, weights, scores), abs=1e-5)
    for row in rng.integers(n_rows, size=15):
        step = 1e-3 * (np.arange(n_rows) == row)
        below, middle, above = (
            compute_efron_loss(time, event, weights, scores + k * step) for k in (-1, 0, 1)
        )
        assert gradients[row] == pytest.approx((above - below) / 2e-3, abs=1e-5, rel=1e-5)
        assert hessians[row] >= (above - 2 * middle + below) / 1e-6 - 1e-3
