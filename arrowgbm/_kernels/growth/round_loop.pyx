"""Runs consecutive boosting rounds without the GIL, so that concurrent fits do not wait for each other."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from arrowgbm._kernels.gradients.gradient_quantizer cimport GradientQuantizer
from arrowgbm._kernels.gradients.pointwise_loss cimport LossKernel
from arrowgbm._kernels.gradients.row_sampling cimport BernoulliSampler
from arrowgbm._kernels.growth.grown_tree cimport GrownTree, count_leaves
from arrowgbm._kernels.growth.leaf_values cimport ScoreUpdate, shrink_values, update_scores
from arrowgbm._kernels.growth.tree_fitter cimport TreeFitter, assign_grown_tree, export_tree
from arrowgbm._kernels.runtime.memory cimport allocate_zeros
from arrowgbm._kernels.traversal.leaf_assignment cimport LeafAssigner

import numpy as np

cdef struct ScoredDataset:
    PyObject* assigner
    double* scores  # (n_outputs, n_rows)


cdef int add_assigned_tree(
    LeafAssigner assigner, double* scores, const GrownTree* tree, Py_ssize_t output
) except -1 nogil:
    cdef ScoreUpdate update = ScoreUpdate(
        scores=scores + output * assigner.job.n_rows,
        n_rows=assigner.job.n_rows,
        leaves=assigner.job.leaves,
        values=tree.values,
        n_leaves=count_leaves(tree),
        n_outputs=tree.n_outputs,
    )
    return update_scores(update, 1, assigner.thread_pool)


@cython.final
cdef class RoundLoop:
    """Samples rows, fits trees, updates the scores and computes the next derivatives.

    quantizer: reads the sampler's mask, and the first tree's rows of `gradients` and `hessians`.
    sampler: None if there is no mask, or if the caller fills it.
    datasets: pairs of a `LeafAssigner` and float64 (n_outputs, n_rows) scores. The first is the fitter's.
    losses: the kernels that compute `gradients` and `hessians` from the first dataset's scores.
    hessians: one row per output, or None if constant.
    """

    cdef TreeFitter fitter
    cdef GradientQuantizer quantizer
    cdef BernoulliSampler sampler
    cdef const float[:, ::1] gradients, hessians
    cdef double max_step
    cdef tuple references
    cdef ScoredDataset* datasets
    cdef PyObject** losses
    cdef Py_ssize_t n_datasets, n_losses

    def __cinit__(
        self,
        TreeFitter fitter not None,
        GradientQuantizer quantizer not None,
        BernoulliSampler sampler,
        datasets,
        losses,
        const float[:, ::1] gradients,
        const float[:, ::1] hessians,
        double max_step,
    ):
        cdef Py_ssize_t index
        cdef LeafAssigner assigner
        cdef LossKernel loss
        cdef double[:, ::1] scores
        self.fitter, self.quantizer, self.sampler, self.max_step = fitter, quantizer, sampler, max_step
        self.gradients, self.hessians, self.references = gradients, hessians, (*datasets, *losses)
        self.n_datasets, self.n_losses = len(datasets), len(losses)
        self.datasets = <ScoredDataset*>allocate_zeros(self.n_datasets, sizeof(ScoredDataset))
        self.losses = <PyObject**>allocate_zeros(self.n_losses, sizeof(PyObject*))
        for index, (assigner, scores) in enumerate(datasets):
            self.datasets[index].assigner = <PyObject*>assigner
            self.datasets[index].scores = &scores[0, 0] if scores.shape[1] else NULL
        for index, loss in enumerate(losses):
            self.losses[index] = <PyObject*>loss

    def __dealloc__(self):
        free(self.datasets)
        free(self.losses)

    def run(
        self,
        const double[::1] learning_rates,
        const uint64_t[::1] row_seeds,
        const uint64_t[:, :] tree_seeds,
        Py_ssize_t first_tree=0,
    ):
        """Fit one round per learning rate. `tree_seeds` is (n_rounds, n_trees), for trees from `first_tree`.

        Return the arrays of each `Tree`, each round's gradient moments (3 per output) and sampled row
        count, and the summed loss after the last round.
        """
        cdef Py_ssize_t n_rounds = tree_seeds.shape[0], n_trees = tree_seeds.shape[1]
        cdef Py_ssize_t round_index, index, width = self.quantizer.exact_layout.n_outputs
        cdef double[:, :, ::1] moments = np.empty((n_rounds, n_trees * width, 3))
        cdef int64_t[::1] row_counts = np.empty(n_rounds, np.int64)
        cdef double total_loss = 0
        cdef GrownTree* trees = <GrownTree*>allocate_zeros(n_rounds * n_trees, sizeof(GrownTree))
        try:
            with nogil:
                for round_index in range(n_rounds):
                    if self.sampler is not None:
                        self.sampler.fill_mask(row_seeds[round_index])
                    for index in range(n_trees):
                        self._fit_tree(
                            (first_tree + index) * width,
                            tree_seeds[round_index, index],
                            learning_rates[round_index],
                            &trees[round_index * n_trees + index],
                        )
                        self.quantizer.copy_gradient_moments(&moments[round_index, index * width, 0])
                    row_counts[round_index], total_loss = self.quantizer.n_active, 0
                    for index in range(self.n_losses):
                        total_loss += (<LossKernel>self.losses[index]).evaluate()
            arrays = [export_tree(&trees[index]) for index in range(n_rounds * n_trees)]
        finally:
            for index in range(n_rounds * n_trees):
                free(trees[index].memory.data)
            free(trees)
        return arrays, moments.base, row_counts.base, total_loss

    cdef int _fit_tree(
        self, Py_ssize_t output, uint64_t seed, double learning_rate, GrownTree* tree
    ) except -1 nogil:
        cdef Py_ssize_t index
        cdef ScoredDataset dataset
        self.quantizer.bind_derivatives(
            &self.gradients[output, 0],
            self.quantizer.args.statistics[0].values if self.hessians is None else &self.hessians[output, 0],
        )
        self.fitter.fit_tree(self.quantizer, seed, self.max_step, tree)
        shrink_values(tree.values, count_leaves(tree) * tree.n_outputs, learning_rate)
        for index in range(self.n_datasets):
            dataset = self.datasets[index]
            if index:
                assign_grown_tree(<LeafAssigner>dataset.assigner, tree)
            add_assigned_tree(<LeafAssigner>dataset.assigner, dataset.scores, tree, output)
        return 0
