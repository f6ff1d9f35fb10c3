"""Gradients of the ranking objectives, and NDCG, one query at a time.

Rows stay in the caller's order. A *slot* is a row's index after sorting by query, then by relevance.
"""

from libc.math cimport INFINITY, M_LN2, fabs, isnan
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.gradients.special_functions cimport expm1, log1p
from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits, generate_uniform_scalar
from arrowgbm._kernels.runtime.intrinsics cimport f32x8, zero_negative_lanes
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line, allocate_from_arena
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport clip, exp, log

import numpy as np

cdef enum:
    LANES = 8
    MAX_RANK_SORT_SIZE = 128  # up to this size, a quadratic rank sort is faster than merge sort
    NOISY_RANKING_COUNT = 4
    # Odds are float32 exp(score - reference). The reference is reset beyond REFERENCE_RANGE.
    REFERENCE_RANGE = 25
    MAX_LOG_ODDS = 50

cdef double SCORE_GAP_EPSILON = 0.01  # normalization divides a pair's weight by this plus |score difference|

cdef enum Objective:
    PAIRWISE, LAMBDARANK, XENDCG, YETIRANK, QUERY_RMSE

OBJECTIVES = {
    "rank:pairwise": PAIRWISE,
    "rank:ndcg": LAMBDARANK,
    "rank:xendcg": XENDCG,
    "yetirank": YETIRANK,
    "queryrmse": QUERY_RMSE,
}

cdef struct RankedItem:
    double score
    Py_ssize_t slot  # within the query

cdef struct RankingContext:
    Objective objective
    Py_ssize_t truncation_level  # a pair must include a rank below this
    bint normalize
    Py_ssize_t cutoff  # the k of NDCG@k
    uint64_t seed
    const int64_t* task_starts
    const int64_t* starts
    const uint32_t* rows
    const double* relevance
    const double* gains
    const double* discounts
    const double* ideal_dcg
    const double* scores
    const double* weights
    float* out_gradients
    float* out_hessians
    double* query_ndcg
    uint8_t* scratch
    Py_ssize_t scratch_bytes, capacity  # per thread

# One query's inputs, and the processing thread's scratch arrays.
cdef struct Query:
    Py_ssize_t index, size
    const uint32_t* rows
    const double* relevance
    const double* gains
    # by slot
    double* scores
    double* sort_keys
    double* slot_gradients
    double* slot_hessians
    # by rank
    RankedItem* ranking
    RankedItem* merge_buffer
    float* odds
    float* relative_score  # score - reference
    float* label_gain
    float* discount
    float* lambdas
    float* pair_hessians


cdef Py_ssize_t assign_scratch(Query* query, void* arena, Py_ssize_t capacity) noexcept nogil:
    """Point the scratch arrays of `query` into `arena`, which may be NULL; return their size in bytes."""
    cdef Py_ssize_t offset = 0
    query.scores = <double*>allocate_from_arena(arena, &offset, capacity * sizeof(double))
    query.sort_keys = <double*>allocate_from_arena(arena, &offset, capacity * sizeof(double))
    query.slot_gradients = <double*>allocate_from_arena(arena, &offset, capacity * sizeof(double))
    query.slot_hessians = <double*>allocate_from_arena(arena, &offset, capacity * sizeof(double))
    query.ranking = <RankedItem*>allocate_from_arena(arena, &offset, capacity * sizeof(RankedItem))
    query.merge_buffer = <RankedItem*>allocate_from_arena(arena, &offset, capacity * sizeof(RankedItem))
    query.odds = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    query.relative_score = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    query.label_gain = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    query.discount = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    query.lambdas = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    query.pair_hessians = <float*>allocate_from_arena(arena, &offset, capacity * sizeof(float))
    return offset


cdef inline f32x8* as_vector(float* pointer) noexcept nogil:
    return <f32x8*>pointer


cdef inline float sum_lanes(f32x8* lanes) noexcept nogil:
    cdef float* x = <float*>lanes
    return ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]))


cdef void sort_block(const double* scores, Py_ssize_t start, Py_ssize_t end, RankedItem* out) noexcept nogil:
    cdef unsigned char tie_counts[MAX_RANK_SORT_SIZE]
    cdef Py_ssize_t i, j, n_higher
    for i in range(MAX_RANK_SORT_SIZE):
        tie_counts[i] = 0
    for i in range(start, end):
        n_higher = 0
        for j in range(start, end):
            n_higher += scores[j] > scores[i]
        out[start + n_higher + tie_counts[n_higher]] = RankedItem(scores[i], i)
        tie_counts[n_higher] += 1


cdef void merge_blocks(
    const RankedItem* left, const RankedItem* middle, const RankedItem* end, RankedItem* out
) noexcept nogil:
    cdef const RankedItem* right = middle
    cdef Py_ssize_t from_right, i
    while left < middle and right < end:
        from_right = right.score > left.score
        out[0] = left[(right - left) & -from_right]
        out += 1
        right += from_right
        left += 1 - from_right
    if left == middle:
        left, middle = right, end
    for i in range(middle - left):
        out[i] = left[i]


cdef void sort_by_score(Query* query, const double* scores) noexcept nogil:
    """Sort by descending score. Ties keep slot order (least relevant first), regardless of input order."""
    cdef Py_ssize_t block, start, width = MAX_RANK_SORT_SIZE, size = query.size
    for block in range((size + width - 1) // width):
        sort_block(scores, block * width, min((block + 1) * width, size), query.ranking)
    while width < size:
        start = 0
        while start < size:
            merge_blocks(
                query.ranking + start,
                query.ranking + min(start + width, size),
                query.ranking + min(start + 2 * width, size),
                query.merge_buffer + start,
            )
            start += 2 * width
        query.ranking, query.merge_buffer = query.merge_buffer, query.ranking
        width *= 2


cdef inline void accumulate_rank_pairs(
    Query* query, Py_ssize_t rank, bint unit_weights, bint normalize
) noexcept nogil:
    """Add the pairs (rank, j > rank), weighted by |gain_delta| * discount_delta, or 1 if `unit_weights`."""
    cdef float odds = query.odds[rank], label_gain = query.label_gain[rank], discount = query.discount[rank]
    cdef float relative_score = query.relative_score[rank]
    cdef float zeros[LANES]
    cdef f32x8 gain_delta, score_delta, discount_delta, gain_above, gain_below, inverse
    cdef f32x8 probability, complement, lambdas, pair_hessians, lambda_sum, hessian_sum, ones
    cdef Py_ssize_t j, block
    for j in range(LANES):
        zeros[j] = 0
    lambda_sum = hessian_sum = as_vector(zeros)[0]
    ones = lambda_sum + 1
    # Aligned blocks enable store forwarding. Higher ranks and padding get discount_delta = 0.
    for block in range((rank + 1) // LANES, (query.size + LANES - 1) // LANES):
        j = block * LANES
        discount_delta = zero_negative_lanes(discount - as_vector(query.discount + j)[0])
        gain_delta = label_gain - as_vector(query.label_gain + j)[0]
        gain_above = zero_negative_lanes(gain_delta)
        gain_below = gain_above - gain_delta
        if unit_weights:
            discount_delta -= zero_negative_lanes(discount_delta - ones)
            gain_above -= zero_negative_lanes(gain_above - ones)
            gain_below -= zero_negative_lanes(gain_below - ones)
        if normalize:
            score_delta = relative_score - as_vector(query.relative_score + j)[0]
            discount_delta /= 2 * zero_negative_lanes(score_delta) - score_delta + <float>SCORE_GAP_EPSILON
        inverse = ones / (odds + as_vector(query.odds + j)[0])
        probability, complement = odds * inverse, as_vector(query.odds + j)[0] * inverse
        lambdas = (gain_above * complement - gain_below * probability) * discount_delta
        pair_hessians = (gain_above + gain_below) * discount_delta * (probability * complement)
        as_vector(query.lambdas + j)[0] += lambdas
        as_vector(query.pair_hessians + j)[0] += pair_hessians
        lambda_sum += lambdas
        hessian_sum += pair_hessians
    query.slot_gradients[query.ranking[rank].slot] -= sum_lanes(&lambda_sum)
    query.slot_hessians[query.ranking[rank].slot] += sum_lanes(&hessian_sum)


cdef void accumulate_pairs(RankingContext* ctx, Query* query, double scale_factor) noexcept nogil:
    """Add every pair within `truncation_level` of the current ranking, with its NDCG change scaled."""
    cdef Py_ssize_t rank, j, slot, size = query.size
    cdef double distance, reference = INFINITY, scale = scale_factor / ctx.ideal_dcg[query.index]
    cdef float dense_rank = 0
    if ctx.objective == PAIRWISE:  # dense integer ranks, so that every unequal pair has weight 1
        for slot in range(size):
            dense_rank += slot > 0 and query.relevance[slot] > query.relevance[slot - 1]
            query.sort_keys[slot] = dense_rank
    for rank in range(size):
        slot = query.ranking[rank].slot
        if ctx.objective == PAIRWISE:
            query.label_gain[rank] = query.sort_keys[slot]
            query.discount[rank] = -min(rank, ctx.truncation_level)
        else:
            query.label_gain[rank], query.discount[rank] = query.gains[slot] * scale, ctx.discounts[rank]
        query.relative_score[rank] = query.lambdas[rank] = query.pair_hessians[rank] = 0
    for j in range(size, size + LANES):
        query.odds[j] = query.discount[j] = 1
        query.relative_score[j] = query.label_gain[j] = query.lambdas[j] = query.pair_hessians[j] = 0
    for rank in range(min(ctx.truncation_level, size - 1)):
        if not fabs(query.scores[query.ranking[rank].slot] - reference) < REFERENCE_RANGE:
            reference = query.scores[query.ranking[rank].slot]
            for j in range(rank, size):
                distance = query.scores[query.ranking[j].slot] - reference
                query.relative_score[j] = <float>distance
                query.odds[j] = <float>exp(clip(distance, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        if ctx.objective == PAIRWISE:
            accumulate_rank_pairs(query, rank, True, ctx.normalize)
        else:
            accumulate_rank_pairs(query, rank, False, ctx.normalize)
    for rank in range(size):
        query.slot_gradients[query.ranking[rank].slot] += query.lambdas[rank]
        query.slot_hessians[query.ranking[rank].slot] += query.pair_hessians[rank]


cdef void accumulate_noisy_rankings(RankingContext* ctx, Query* query) noexcept nogil:
    cdef Py_ssize_t sample, slot
    cdef uint64_t seed
    cdef double uniform
    for sample in range(NOISY_RANKING_COUNT):
        seed = generate_random_bits(ctx.seed, sample)
        for slot in range(query.size):
            uniform = generate_uniform_scalar(seed, query.rows[slot])
            query.sort_keys[slot] = query.scores[slot] + log((uniform + 1e-30) / (1 - uniform))
        sort_by_score(query, query.sort_keys)
        accumulate_pairs(ctx, query, 1.0 / NOISY_RANKING_COUNT)


cdef void compute_xendcg_gradients(RankingContext* ctx, Query* query) noexcept nogil:
    """Differentiate the cross-entropy of softmax(scores) against normalized 2^relevance - U[0, 1)."""
    cdef double max_score = -INFINITY, odds_sum = 0, target_sum = 0, probability
    cdef double unit = exp(-M_LN2 * query.relevance[query.size - 1])  # gains are scaled by this
    cdef double* odds = query.slot_hessians
    cdef double* targets = query.slot_gradients
    cdef Py_ssize_t slot
    for slot in range(query.size):
        max_score = max(max_score, query.scores[slot])
    for slot in range(query.size):
        odds[slot] = exp(query.scores[slot] - max_score)
        targets[slot] = query.gains[slot] + unit * (1 - generate_uniform_scalar(ctx.seed, query.rows[slot]))
        odds_sum += odds[slot]
        target_sum += targets[slot]
    for slot in range(query.size):
        probability = odds[slot] / odds_sum
        query.slot_gradients[slot] = probability - targets[slot] / target_sum
        query.slot_hessians[slot] = probability * (1 - probability)


cdef void compute_query_rmse_gradients(RankingContext* ctx, Query* query) noexcept nogil:
    cdef double weight, total = 0, total_weight = 0
    cdef Py_ssize_t slot
    for slot in range(query.size):
        weight = ctx.weights[query.rows[slot]] if ctx.weights else 1
        total += weight * (query.scores[slot] - query.relevance[slot])
        total_weight += weight
    for slot in range(query.size):
        query.slot_gradients[slot] = query.scores[slot] - query.relevance[slot] - total / total_weight
        query.slot_hessians[slot] = 1


cdef void write_gradients(RankingContext* ctx, Query* query) noexcept nogil:
    cdef Py_ssize_t slot
    cdef double weight, gradient_norm = 0, scale_factor = 1
    for slot in range(query.size):
        query.slot_gradients[slot] = query.slot_hessians[slot] = 0
    if ctx.objective == QUERY_RMSE:
        compute_query_rmse_gradients(ctx, query)
    elif ctx.objective == XENDCG:
        compute_xendcg_gradients(ctx, query)
    elif query.relevance[0] == query.relevance[query.size - 1]:
        pass
    elif ctx.objective == YETIRANK:
        accumulate_noisy_rankings(ctx, query)
    else:
        accumulate_pairs(ctx, query, 1)
    if ctx.normalize and ctx.objective not in (QUERY_RMSE, XENDCG):
        for slot in range(query.size):
            gradient_norm += fabs(query.slot_gradients[slot])
        scale_factor = log1p(gradient_norm) / (gradient_norm * M_LN2) if gradient_norm else 1
    for slot in range(query.size):
        weight = scale_factor * ctx.weights[query.rows[slot]] if ctx.weights else scale_factor
        ctx.out_gradients[query.rows[slot]] = <float>(weight * query.slot_gradients[slot])
        ctx.out_hessians[query.rows[slot]] = <float>(weight * query.slot_hessians[slot])


cdef double compute_dcg(RankingContext* ctx, Query* query) noexcept nogil:
    """Return the DCG averaged over all orderings of tied scores."""
    cdef Py_ssize_t start = 0, end
    cdef double total = 0, gain, discount
    while start < min(ctx.cutoff, query.size):
        end, gain, discount = start, 0, 0
        while end < query.size and query.ranking[end].score == query.ranking[start].score:
            gain += query.gains[query.ranking[end].slot]
            discount += ctx.discounts[end] if end < ctx.cutoff else 0
            end += 1
        total += gain * discount / (end - start)
        start = end
    return total


cdef void process_queries(void* context, Py_ssize_t task, int thread_index) noexcept nogil:
    cdef RankingContext* ctx = <RankingContext*>context
    cdef Query query
    cdef Py_ssize_t index, start, slot
    cdef double score, ideal_dcg
    assign_scratch(&query, ctx.scratch + thread_index * ctx.scratch_bytes, ctx.capacity)
    for index in range(ctx.task_starts[task], ctx.task_starts[task + 1]):
        start = ctx.starts[index]
        query.index, query.size = index, ctx.starts[index + 1] - start
        query.rows, query.relevance, query.gains = ctx.rows + start, ctx.relevance + start, ctx.gains + start
        for slot in range(query.size):
            score = ctx.scores[query.rows[slot]]
            query.scores[slot] = -INFINITY if isnan(score) else score  # the sort needs a total order
        sort_by_score(&query, query.scores)
        ideal_dcg = ctx.ideal_dcg[index]
        ctx.query_ndcg[index] = compute_dcg(ctx, &query) / ideal_dcg if ideal_dcg > 0 else 1
        if ctx.out_gradients:
            write_gradients(ctx, &query)


cdef double[::1] compute_gains(const double[::1] relevance, const double[::1] max_relevance):
    """Return (2^relevance - 1) / 2^max_relevance. The scaling cancels in NDCG and prevents overflow."""
    cdef double[::1] gains = np.empty(len(relevance))
    cdef Py_ssize_t i
    for i in range(gains.shape[0]):
        gains[i] = -exp(M_LN2 * (relevance[i] - max_relevance[i])) * expm1(-M_LN2 * relevance[i])
    return gains


cdef double[::1] compute_discounts(Py_ssize_t n_ranks):
    cdef double[::1] discounts = np.empty(n_ranks)
    cdef Py_ssize_t rank
    for rank in range(n_ranks):
        discounts[rank] = M_LN2 / log(rank + 2)
    return discounts


cdef class RankingQueries:
    """A nonempty dataset indexed by query. `group` holds integer ids; `relevance` is finite and >= 0."""

    cdef const int64_t[::1] starts, task_starts
    cdef const uint32_t[::1] rows
    cdef const double[::1] relevance, gains, discounts, weights
    cdef object query_weights
    cdef dict ideal_dcgs

    def __init__(self, group, relevance, weights=None):
        rows = np.lexsort((relevance, group))
        sorted_relevance = np.ascontiguousarray(relevance[rows], dtype=np.float64)
        starts = np.concatenate(([0], np.flatnonzero(np.diff(group[rows])) + 1, [len(rows)]))
        query_starts, sizes = starts[:len(starts) - 1], np.diff(starts)
        self.rows, self.relevance, self.starts = rows.astype(np.uint32), sorted_relevance, starts
        self.task_starts = np.append(np.unique(query_starts // CHUNK_ROWS, return_index=True)[1], len(sizes))
        max_relevance = np.repeat(sorted_relevance[starts[1:] - 1], sizes)
        self.gains = compute_gains(sorted_relevance, max_relevance)
        self.discounts = compute_discounts(sizes.max())
        self.weights = weights
        self.query_weights = None if weights is None else np.add.reduceat(weights[rows], query_starts) / sizes
        self.ideal_dcgs = {}

    def compute_gradients(
        self, str objective, const double[::1] scores, float[::1] out_gradients, float[::1] out_hessians,
        Py_ssize_t truncation_level, uint64_t seed, ThreadPool thread_pool, bint normalize=False,
    ):
        """Write the gradients and hessians of `objective`, and return the mean NDCG.

        Parameters
        ----------
        scores : float64, shape (n_rows,)
        out_gradients, out_hessians : float32, shape (n_rows,)
            Outputs, multiplied by the row weights.
        truncation_level
            Only pairs with a row in this many top ranks contribute.
        seed
            Seeds the noise of "rank:xendcg" and "yetirank".
        normalize
            Divide pair weights by the score difference, and scale each query's gradient norm logarithmically.
        """
        cdef RankingContext ctx
        if not len(self.rows) == len(out_gradients) == len(out_hessians):
            raise ValueError(
                f"out_gradients and out_hessians have lengths {len(out_gradients)} and {len(out_hessians)}; "
                f"expected {len(self.rows)}"
            )
        ctx.objective, ctx.truncation_level, ctx.seed = OBJECTIVES[objective], truncation_level, seed
        ctx.normalize = normalize
        ctx.out_gradients, ctx.out_hessians = &out_gradients[0], &out_hessians[0]
        return self._evaluate(&ctx, scores, None, thread_pool)

    def compute_ndcg(self, const double[::1] scores, k, ThreadPool thread_pool):
        """Return the mean NDCG@k over queries, each weighted by the mean weight of its rows."""
        cdef RankingContext ctx
        ctx.out_gradients = NULL
        return self._evaluate(&ctx, scores, k, thread_pool)

    cdef const double[::1] _get_ideal_dcg(self, Py_ssize_t cutoff):
        cdef double[::1] ideal
        cdef Py_ssize_t index, rank, end
        if cutoff not in self.ideal_dcgs:
            ideal = self.ideal_dcgs[cutoff] = np.zeros(len(self.starts) - 1)
            for index in range(len(ideal)):
                end = self.starts[index + 1]
                for rank in range(min(cutoff, end - self.starts[index])):
                    ideal[index] += self.gains[end - 1 - rank] * self.discounts[rank]
        return self.ideal_dcgs[cutoff]

    cdef _evaluate(self, RankingContext* ctx, const double[::1] scores, k, ThreadPool thread_pool):
        if len(scores) != len(self.rows):
            raise ValueError(f"scores has length {len(scores)}; expected {len(self.rows)}")
        ctx.cutoff = min(k or len(self.rows), len(self.rows))
        cdef const double[::1] ideal_dcg = self._get_ideal_dcg(ctx.cutoff)
        cdef double[::1] query_ndcg = np.empty(len(ideal_dcg))
        cdef Query query
        ctx.capacity = len(self.discounts) + LANES  # one vector of padding
        ctx.scratch_bytes = assign_scratch(&query, NULL, ctx.capacity)
        cdef Py_ssize_t arena_bytes = thread_pool.size * ctx.scratch_bytes + CACHE_LINE_BYTES
        cdef uint8_t[::1] scratch = np.empty(arena_bytes, np.uint8)
        ctx.scratch, ctx.scores = align_to_cache_line(&scratch[0]), &scores[0]
        ctx.ideal_dcg, ctx.query_ndcg = &ideal_dcg[0], &query_ndcg[0]
        ctx.task_starts, ctx.starts, ctx.rows = &self.task_starts[0], &self.starts[0], &self.rows[0]
        ctx.relevance, ctx.gains, ctx.discounts = &self.relevance[0], &self.gains[0], &self.discounts[0]
        ctx.weights = NULL
        if self.weights is not None:
            ctx.weights = &self.weights[0]
        cdef Py_ssize_t n_tasks = self.task_starts.shape[0] - 1
        with nogil:
            thread_pool.parallel_for(process_queries, ctx, n_tasks, 30.0 * scores.shape[0])
        return float(np.average(query_ndcg, weights=self.query_weights))
