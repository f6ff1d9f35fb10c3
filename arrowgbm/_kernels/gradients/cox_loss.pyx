"""Cox's negative log partial likelihood with Efron's correction for ties, in O(n_rows) per evaluation.

Rows are sorted by time, with events before the rows censored at the same time, so each risk set is a suffix.
The k-th of d tied events sees the fraction k / d of their risk removed:

    position     0    1    2    3    4
    time         3    5    5    5    8
    event        1    1    1    0    1
    ties       [0,1) [1,3) [1,3)  -  [4,5)
    fraction     0    0   1/2   -    0
"""

from libc.stdint cimport uint32_t

from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport clip, exp, log, sum_values

import numpy as np

cdef struct CoxContext:
    Py_ssize_t n_rows
    Py_ssize_t n_events
    # In row order.
    const double* scores
    const double* weights
    const double* event_weights  # zero if censored
    float* gradients
    float* hessians
    double* risks  # weight * exp(score)
    const uint32_t* hazard_indices  # into `hazards`
    # In time order.
    const uint32_t* rows
    double* risk_sums  # (n_rows + 1,): suffix sums
    # By event, in time order.
    const uint32_t* tie_starts  # positions in time order
    const uint32_t* tie_ends
    const double* fractions
    const double* mean_weights  # of the tied events
    double* increments
    double* hazards  # (2 * n_events + 1,): see `accumulate_hazards`
    double* chunk_losses


cdef void compute_risks(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef CoxContext ctx = (<CoxContext*>context)[0]
    cdef Py_ssize_t i, start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, ctx.n_rows)
    cdef double[CHUNK_ROWS] losses
    for i in range(start, end):
        ctx.risks[i] = exp(clip(ctx.scores[i], -200, 200))
    if ctx.weights != NULL:
        for i in range(start, end):
            ctx.risks[i] *= ctx.weights[i]
    for i in range(start, end):
        losses[i - start] = -ctx.event_weights[i] * ctx.scores[i]
    ctx.chunk_losses[chunk] = sum_values(losses, end - start)


cdef void sort_risks(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef CoxContext ctx = (<CoxContext*>context)[0]
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK_ROWS, get_chunk_end(chunk, ctx.n_rows)):
        ctx.risk_sums[i] = ctx.risks[ctx.rows[i]]


cdef void accumulate_risks(const CoxContext* ctx) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(ctx.n_rows - 1, -1, -1):
        total += ctx.risk_sums[i]
        ctx.risk_sums[i] = total


cdef void compute_increments(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef CoxContext ctx = (<CoxContext*>context)[0]
    cdef Py_ssize_t i, start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, ctx.n_events)
    cdef double[CHUNK_ROWS] values
    for i in range(start, end):
        values[i - start] = (
            (1 - ctx.fractions[i]) * ctx.risk_sums[ctx.tie_starts[i]]
            + ctx.fractions[i] * ctx.risk_sums[ctx.tie_ends[i]]
        )
    for i in range(start, end):
        ctx.increments[i] = ctx.mean_weights[i] / values[i - start]
        values[i - start] = ctx.mean_weights[i] * log(values[i - start])
    ctx.chunk_losses[chunk] += sum_values(values, end - start)


cdef void accumulate_hazards(const CoxContext* ctx) noexcept nogil:
    """Write the cumulative hazard after k events to `hazards[2k]`, and that of a tied event to `[2k - 1]`."""
    cdef double total = 0, tied_total = 0
    cdef Py_ssize_t i
    for i in range(ctx.n_events):
        tied_total = (tied_total if ctx.fractions[i] else total) + (1 - ctx.fractions[i]) * ctx.increments[i]
        total += ctx.increments[i]
        ctx.hazards[2 * i + 1], ctx.hazards[2 * i + 2] = tied_total, total


cdef void write_derivatives(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef CoxContext ctx = (<CoxContext*>context)[0]
    cdef double expected
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK_ROWS, get_chunk_end(chunk, ctx.n_rows)):
        expected = ctx.risks[i] * ctx.hazards[ctx.hazard_indices[i]]
        ctx.gradients[i] = <float>(expected - ctx.event_weights[i])
        ctx.hessians[i] = <float>expected  # an upper bound on the diagonal, tight for large risk sets


cdef class RiskSets:
    """A dataset sorted by time. `time`, `event` (0 or 1) and `weights` are float64 of shape (n_rows,)."""

    cdef const uint32_t[::1] rows, hazard_indices, tie_starts, tie_ends
    cdef const double[::1] weights, event_weights, fractions, mean_weights
    cdef double[::1] risks, risk_sums, increments, hazards
    cdef object event_times, cumulative_counts

    def __init__(self, time, event, weights=None):
        event_rows = np.flatnonzero(event)
        self.event_times, _, groups, counts = np.unique_all(time[event_rows])
        self.cumulative_counts = np.concatenate(([0], np.cumsum(counts)))
        # The bits of a non-negative float64 sort as the number does, and its sign bit is free.
        keys = np.abs(time).view(np.uint64) << 1 | (event == 0)
        rows = np.argsort(keys, kind="stable")
        is_event = event[rows] != 0
        event_counts = np.cumsum(is_event)
        tie_offsets = np.repeat(self.cumulative_counts[:len(counts)], counts)
        tie_counts = np.repeat(counts, counts)
        tie_starts = np.flatnonzero(is_event)[tie_offsets]
        self.rows, self.tie_starts = rows.astype(np.uint32), tie_starts.astype(np.uint32)
        self.tie_ends = (tie_starts + tie_counts).astype(np.uint32)
        self.fractions = (np.arange(len(event_rows)) - tie_offsets) / tie_counts
        event_weights = event if weights is None else event * weights
        self.weights, self.event_weights = weights, event_weights
        self.mean_weights = np.repeat(np.bincount(groups, event_weights[event_rows]) / counts, counts)
        hazard_indices = np.empty(len(time), np.uint32)
        hazard_indices[rows] = 2 * event_counts
        hazard_indices[event_rows] = 2 * self.cumulative_counts[groups + 1] - 1
        self.hazard_indices = hazard_indices
        self.risks, self.risk_sums = np.empty(len(time)), np.zeros(len(time) + 1)
        self.increments, self.hazards = np.empty(len(event_rows)), np.zeros(2 * len(event_rows) + 1)

    def compute_loss(
        self, const double[::1] scores, float[::1] gradients, float[::1] hessians, ThreadPool thread_pool
    ):
        """Return the summed loss, and write the weighted derivatives unless `gradients` is None."""
        cdef Py_ssize_t n_rows = self.rows.shape[0], n_events = self.fractions.shape[0]
        cdef Py_ssize_t n_chunks = count_chunks(n_rows)
        cdef double[::1] chunk_losses = np.empty(n_chunks)
        cdef CoxContext ctx
        if scores.shape[0] != n_rows:
            raise ValueError(f"scores has length {scores.shape[0]}; expected {n_rows}")
        if n_events == 0:
            if gradients is not None:
                gradients[:] = 0
                hessians[:] = 0
            return 0.0
        ctx = CoxContext(
            n_rows=n_rows,
            n_events=n_events,
            scores=&scores[0],
            weights=NULL,
            event_weights=&self.event_weights[0],
            gradients=NULL,
            hessians=NULL,
            risks=&self.risks[0],
            hazard_indices=&self.hazard_indices[0],
            rows=&self.rows[0],
            risk_sums=&self.risk_sums[0],
            tie_starts=&self.tie_starts[0],
            tie_ends=&self.tie_ends[0],
            fractions=&self.fractions[0],
            mean_weights=&self.mean_weights[0],
            increments=&self.increments[0],
            hazards=&self.hazards[0],
            chunk_losses=&chunk_losses[0],
        )
        if self.weights is not None:
            ctx.weights = &self.weights[0]
        if gradients is not None:
            ctx.gradients, ctx.hessians = &gradients[0], &hessians[0]
        with nogil:
            thread_pool.parallel_for(compute_risks, &ctx, n_chunks, 2.0 * n_rows)
            thread_pool.parallel_for(sort_risks, &ctx, n_chunks, 2.0 * n_rows)
            accumulate_risks(&ctx)
            thread_pool.parallel_for(compute_increments, &ctx, count_chunks(n_events), 3.0 * n_events)
            accumulate_hazards(&ctx)
            if ctx.gradients != NULL:
                thread_pool.parallel_for(write_derivatives, &ctx, n_chunks, 3.0 * n_rows)
        return sum_values(ctx.chunk_losses, n_chunks)

    def compute_baseline_hazard(self, scores, ThreadPool thread_pool):
        """Return the distinct event times, and the cumulative hazard at each for a score of 0."""
        self.compute_loss(scores, None, None, thread_pool)
        return self.event_times, np.asarray(self.hazards)[2 * self.cumulative_counts[1:]]
