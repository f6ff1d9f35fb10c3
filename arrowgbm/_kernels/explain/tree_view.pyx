"""The base class of the kernels that traverse `TreeArrays` by feature values."""

import numpy as np


cdef class TreeView:
    """forest : validated TreeArrays whose categorical splits have a threshold below every category code"""

    def __cinit__(self, forest, *subclass_arguments):
        self.tree_offsets, self.tree_output = forest.tree_offsets, forest.tree_output
        self.tree_weight, self.feature, self.right = forest.tree_weight, forest.feature, forest.right
        self.threshold, self.missing_left = forest.threshold, forest.missing_left.view(np.uint8)
        self.code_offsets, self.codes = forest.category_offsets, forest.category_codes
        self.leaf_value, self.has_terms = forest.value, forest.linear is not None
        if self.has_terms:
            terms = forest.linear
            self.term_offsets, self.term_feature = terms.offsets, terms.feature
            self.centre, self.slope, self.feature_means = terms.centre, terms.slope, terms.feature_means
