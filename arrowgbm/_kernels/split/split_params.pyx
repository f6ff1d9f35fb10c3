"""The regularization parameters and constraints of split evaluation."""

from libc.stdlib cimport free

from arrowgbm._kernels.gradients.gradient_quantizer cimport Moments, get_hessian_index, get_statistic
from arrowgbm._kernels.runtime.memory cimport reserve
from arrowgbm._kernels.runtime.vector_math cimport maximum

import numpy as np


cdef class SplitParams:
    """Owner of a `SplitConfig`. `feature_weights`, `directions` and `categorical` have shape (n_features,).
    """

    def __cinit__(
        self,
        feature_weights,
        directions,
        categorical,
        *,
        double l1=0,
        double l2=0,
        double min_hessian=0,
        double min_rows=1,
        double min_gain=0,
        double dro_radius=0,
        double factor_penalty=0,
        bint random_thresholds=False,
    ):
        cdef const double[::1] weights = feature_weights
        cdef const int8_t[::1] signs = directions
        cdef const uint8_t[::1] is_categorical = categorical.view(np.uint8)
        cdef SplitConfig* config = &self.config
        self.arrays = (weights, signs, is_categorical)
        config.feature_weights = &weights[0]
        config.directions = &signs[0]
        config.categorical = &is_categorical[0]
        config.l1, config.l2, config.dro_radius, config.factor_penalty = l1, l2, dro_radius, factor_penalty
        config.min_hessian, config.min_rows, config.min_gain = min_hessian, min_rows, min_gain
        config.random_thresholds, config.monotone = random_thresholds, np.any(directions)

    def __dealloc__(self):
        free(self.mean_hessians.data)

    def set_min_hessian(self, double min_hessian):
        self.config.min_hessian = min_hessian

    def set_min_gain(self, double min_gain):
        self.config.min_gain = min_gain

    def set_morph(
        self, double blend, double damping, const double[::1] mean, const double[::1] deviation, bint balance
    ):
        self.morph_arrays = (mean, deviation)
        self.config.morph_blend = blend
        self.config.morph_damping = damping
        self.config.balance_penalty = balance
        self.config.morph_mean, self.config.morph_deviation = &mean[0], &deviation[0]

    cdef int bind_quantizer(self, GradientQuantizer quantizer, const int64_t* totals) except -1 nogil:
        """Set the per-tree fields from `quantizer` and the root's `totals`, independently of the row order.
        """
        cdef SplitConfig* config = &self.config
        cdef const BinLayout* layout = &config.layout
        cdef const Moments* moments = quantizer.total_moments
        cdef double scale = 0, rounding_gain = 0, hessian
        cdef int k
        config.layout = quantizer.args.layout
        config.has_l2_bound = not (layout.wide or layout.n_hessians > layout.n_outputs or config.morph_blend)
        config.is_l2_only = config.has_l2_bound and not (
            layout.squares >= 0 or layout.n_factors or config.l1 or config.monotone or config.balance_penalty
        )
        cdef double* mean_hessians = <double*>reserve(&self.mean_hessians, layout.n_outputs * sizeof(double))
        config.mean_hessians = mean_hessians
        for k in range(layout.n_outputs):
            mean_hessians[k] = (
                maximum(get_statistic(layout, totals, get_hessian_index(layout, k)), 1) / quantizer.n_active
            )
            hessian = mean_hessians[k] * layout.units[get_hessian_index(layout, k)]
            scale = maximum(scale, moments[layout.gradients + k].max_abs ** 2 / (hessian + config.l2))
            if moments[layout.gradients + k].max_abs:
                # The gain that gradient quantization error alone can produce.
                rounding_gain += (
                    layout.units[layout.gradients + k] ** 2 / (hessian + config.l2 / quantizer.n_active)
                )
        config.gain_scale = 1 / scale if scale else 0
        config.gain_floor = maximum(config.min_gain, rounding_gain) * config.gain_scale
        return 0
