"""Per-node feature sampling and interaction constraints."""

from libc.stdint cimport uint8_t, uint16_t, uint64_t
from libc.string cimport memset

from arrowgbm._kernels.binning.sparse_binned_matrix cimport expand_column
from arrowgbm._kernels.growth.grower_state cimport GrowerState, Node, get_node, get_split
from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.runtime.intrinsics cimport count_trailing_zeros


cdef inline void apply_interaction_constraints(
    const GrowerState* state, const Node* node, uint8_t* feature_mask
) noexcept nogil:
    """Select features that share a group with every ancestor's. Ungrouped features are in all groups."""
    cdef Py_ssize_t word, feature, n_words = state.group_words
    cdef const Node* ancestor
    cdef uint64_t path_groups, shared_groups
    memset(feature_mask, 0, state.n_features)
    for word in range(n_words):
        path_groups, ancestor = ~0ULL, node
        while ancestor.depth:
            ancestor = get_node(state, ancestor.parent)
            path_groups &= state.groups[get_split(state, ancestor).condition.feature * n_words + word]
        for feature in range(state.n_features):
            shared_groups = state.groups[feature * n_words + word] & path_groups
            feature_mask[feature] |= state.active[feature] & (shared_groups != 0)


cdef inline void select_node_features(
    const GrowerState* state, Node* node, uint8_t* feature_mask
) noexcept nogil:
    cdef const uint8_t* eligible = state.active
    cdef Py_ssize_t feature, n_remaining = 0, n_to_select
    cdef uint64_t random_bits
    cdef uint8_t is_eligible, chosen
    if state.group_words:
        apply_interaction_constraints(state, node, feature_mask)
        eligible = feature_mask
    node.feature_mask = eligible
    if state.node_fraction >= 1:
        return
    for feature in range(state.n_features):
        n_remaining += eligible[feature]
    n_to_select = max(<Py_ssize_t>(state.node_fraction * n_remaining + 0.5), 1)
    # Selection sampling (Knuth's Algorithm S): select with probability n_to_select / n_remaining.
    for feature in range(state.n_features):
        random_bits, is_eligible = generate_random_bits(node.key, 2 + feature) >> 32, eligible[feature]
        chosen = is_eligible & (<Py_ssize_t>((random_bits * n_remaining) >> 32) < n_to_select)
        feature_mask[feature] = chosen
        n_to_select -= chosen
        n_remaining -= is_eligible
    node.feature_mask = feature_mask


cdef inline int get_bin(const GrowerState* state, Py_ssize_t feature, Py_ssize_t row) noexcept nogil:
    cdef uint8_t sparse_bin
    if state.columns[feature] == NULL:
        expand_column(state.sparse, feature, row, row + 1, False, &sparse_bin)
        return sparse_bin
    if state.wide_bins:
        return (<const uint16_t*>state.columns[feature])[row]
    return (<const uint8_t*>state.columns[feature])[row]


cdef inline bint is_nonconstant(
    const GrowerState* state, const Node* node, Py_ssize_t feature
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t word
    cdef int row_bin, first_bin = -1
    if node.row_bitset == NULL:
        for i in range(node.begin + 1, node.end):
            if get_bin(state, feature, state.rows[i]) != get_bin(state, feature, state.rows[node.begin]):
                return True
        return False
    for i in range((state.n_rows + 63) // 64):
        word = node.row_bitset[i]
        while word:
            row_bin = get_bin(state, feature, 64 * i + count_trailing_zeros(word))
            if 0 <= first_bin != row_bin:
                return True
            first_bin, word = row_bin, word & (word - 1)
    return False


cdef inline void ensure_nonconstant_feature(const GrowerState* state, Node* node) noexcept nogil:
    """Add a random nonconstant feature to `node.feature_mask` if all selected features are constant."""
    cdef Py_ssize_t feature, chosen = -1
    cdef uint64_t random_bits, max_bits = 0
    if not state.skip_constant_features or node.end - node.begin < 2:
        return
    for feature in range(state.n_features):
        if node.feature_mask[feature] and is_nonconstant(state, node, feature):
            return
    for feature in range(state.n_features):
        random_bits = generate_random_bits(node.key, 2 + state.n_features + feature)
        if state.active[feature] and random_bits >= max_bits and is_nonconstant(state, node, feature):
            chosen, max_bits = feature, random_bits
    if chosen >= 0:
        (<uint8_t*>node.feature_mask)[chosen] = True
