"""The memory layout of feature blocks and their histograms.

A bundle encodes one or more features as the digits of one mixed-radix number, so that one addition updates
all of their histograms. A dense block stores up to 16 bundles, row-major. For example, with features A and B
of 3 and 4 bins in bundle 0 (code = 4 A + B), and C of 200 bins alone in bundle 1:

                            block.bins           packed_rows
            A  B    C       bundle 0  bundle 1   (gradient, hessian)
    row 0   2  1   17           9        17      ( 5, 1)
    row 1   0  3  199           3       199      (-2, 1)
    row 2   2  1    4           9         4      ( 4, 1)

Each row's packed statistics are added to one histogram bin per bundle, at `bundle * block.stride + code`:

    bin       0 ..   3   ..   9   .. 11 | padding | 264 ..  268  ..  281  ..  463   | padding
    sums          (-2, 1)   (9, 2)      |         |       (4, 1)   (5, 1)   (-2, 1) |
              <------- bundle 0 ------->           <---------- bundle 1 ----------->

Bundle 0 holds a 3 x 4 joint histogram; `marginalize_histogram` recovers those of A and B from it.

A histogram bin and a row of `packed_rows` are both `words_per_bin` int64 words. A word holds two int32
statistics (one int64 statistic if `BinLayout.wide`), so one integer addition updates both:

    bit   63            32 31             0
          +---------------+---------------+
          |   gradient    |    hessian    |      word = gradient * 2**32 + hessian
          +---------------+---------------+

A sparse block has one feature per bundle and no padding between bundles. It stores a CSR matrix of histogram
bin indices that omits each feature's most frequent bin, whose sums are recovered by subtraction.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef enum:
    BLOCK_ROW_BYTES = 16
    # Bins between the histograms of uint8 bundles. The padding maps their first bins to different cache sets.
    BUNDLE_STRIDE = 264
    ENTRY_COPY_WIDTH = 16  # sparse entries are read this many at a time, so the array is padded by as many

# A feature whose bins are `[min_bin, min_bin + bin_count)`.
cdef struct BundledFeature:
    int32_t feature
    int32_t min_bin  # 1 if the feature is never missing, else 0
    int32_t bin_count
    int32_t most_frequent_bin  # relative to `min_bin`; omitted from a sparse block

cdef struct FeatureBundle:
    const BundledFeature* members  # most significant digit first
    int n_members
    int n_bins
    Py_ssize_t first_bin  # offset in the block's histogram

cdef struct FeatureBlock:
    const FeatureBundle* bundles
    int n_bundles
    Py_ssize_t first_bin  # offset in the node's histogram
    Py_ssize_t n_bins  # including padding
    # Dense blocks: one code per row and bundle, uint16 if `wide`.
    uint8_t* bins
    int row_bytes
    bint wide
    Py_ssize_t stride
    # Sparse blocks: row i adds to the histogram bins `entries[row_offsets[i]:row_offsets[i + 1]]`.
    const int64_t* row_offsets
    const uint32_t* entries
    double density
    # For sparse_screening.pyx, or NULL. Per bin: 2 * its bundle, plus 1 if it is above the most frequent bin.
    const uint32_t* bin_sides
    bint has_lower_bins  # whether any bin is below its feature's most frequent bin


cdef inline bint has_few_entries(const FeatureBlock* block, Py_ssize_t n_rows) noexcept nogil:
    """Return whether `block` is sparse, and visiting the entries of `n_rows` rows beats visiting all bins."""
    return block.entries != NULL and n_rows * (32 + 6 * block.density * block.n_bundles) < block.n_bins
