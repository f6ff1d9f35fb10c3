from libc.stdint cimport int64_t

from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock
from arrowgbm._kernels.split.split_finder cimport Split, ThreadScratch
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig


cdef void screen_sparse_block(
    const SplitConfig* config,
    NodeContext* parent,
    const FeatureBlock* block,
    int64_t* histogram,
    bint is_sampled,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil
