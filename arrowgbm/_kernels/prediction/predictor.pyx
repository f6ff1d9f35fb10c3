"""The prediction kernel's interface, which divides a call's rows into blocks and tasks."""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset, strcmp

from arrowgbm._kernels.columnar.batch cimport Batch
from arrowgbm._kernels.prediction.block_predictor cimport (
    OUTPUT_LINKED,
    OUTPUT_PROBABILITIES,
    OUTPUT_RAW,
    Block,
    BlockPredictor,
    PredictionData,
)
from arrowgbm._kernels.prediction.ensemble_layout cimport EnsembleLayout
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, align_to_cache_line
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.traversal.row_masks cimport BLOCK_ROWS

from enum import IntEnum

import numpy as np

cdef enum:
    MAX_DIRECT_INPUTS = 2048
    MAX_CACHED_BYTES = 12 << 20  # for a larger ensemble, several blocks reuse each group while it is cached
    MAX_BLOCKS = 8
    LEAF_BYTES = 32  # approximate size of one leaf and one split

cdef double TARGET_TASK_NS = 2e5
cdef double MAX_TASK_NS = 5e7
cdef object empty = np.empty


class OutputType(IntEnum):
    RAW = OUTPUT_RAW
    LINKED = OUTPUT_LINKED
    PROBABILITIES = OUTPUT_PROBABILITIES  # LINKED, but a single output p becomes the columns (1 - p, p)


cdef struct PredictionJob:
    void* predictor
    PredictionData data
    Py_ssize_t n_rows
    Py_ssize_t block_rows
    Py_ssize_t n_blocks  # blocks that share one pass over the trees
    Py_ssize_t task_rows
    uint8_t* scratch
    Py_ssize_t scratch_bytes  # per block


cdef bint copy_float_row(row, Py_ssize_t count, double* out) except -1:
    """Copy `row` to `out` if it is native float32 or float64 of shape (count,) or (1, count).

    Return whether it was copied.
    """
    if count > MAX_DIRECT_INPUTS or row.dtype.kind != "f":
        return False
    cdef Py_buffer buffer
    cdef Py_ssize_t index
    cdef const char* item
    PyObject_GetBuffer(row, &buffer, PyBUF_RECORDS_RO)
    cdef bint is_float32 = strcmp(buffer.format, "f") == 0
    cdef bint is_supported = (
        (is_float32 or strcmp(buffer.format, "d") == 0) and 1 <= buffer.ndim <= 2
        and buffer.shape[buffer.ndim - 1] == count and buffer.len == count * buffer.itemsize
    )
    if is_supported:
        for index in range(count):
            item = <const char*>buffer.buf + index * buffer.strides[buffer.ndim - 1]
            out[index] = (<const float*>item)[0] if is_float32 else (<const double*>item)[0]
    PyBuffer_Release(&buffer)
    return is_supported


@cython.final
cdef class PredictorKernel:
    """Computes the predictions of a `CompiledEnsemble`. Its methods are thread-safe."""

    cdef BlockPredictor predictor
    cdef EnsembleLayout layout
    cdef Py_ssize_t n_inputs, n_outputs

    def __cinit__(self, compiled):
        self.predictor = BlockPredictor(compiled)
        self.layout, self.n_outputs = self.predictor.layout, self.predictor.n_outputs
        self.n_inputs = compiled.slots.n_slots

    cpdef double estimate_cost_ns(self, Py_ssize_t n_rows) noexcept:
        """Return the estimated single-threaded time to predict `n_rows` rows, in nanoseconds."""
        cdef double trees_ns = n_rows * self.layout.scalar_ns
        if n_rows >= self.layout.min_bit_parallel_rows:
            trees_ns = max(n_rows, BLOCK_ROWS) * self.layout.bit_parallel_ns
        return trees_ns + n_rows * (0.5 * self.predictor.binner.n_columns + 2 * self.n_outputs)

    def predict_batch(self, Batch batch not None, offset, int output_type, ThreadPool thread_pool):
        """Return the predictions for `batch`, as float64 (n_rows, n_outputs), or (n_rows,) for one column.

        offset : float64 (n_rows, n_outputs) or None; added to the raw scores
        thread_pool : if None, the call runs on the calling thread and cannot be interrupted
        """
        cdef const double[:, ::1] offsets
        cdef PredictionJob job = self._create_job(batch.n_rows, output_type)
        job.data.batch = <void*>batch
        if batch.n_features != self.n_inputs:
            raise ValueError(f"batch has n_features={batch.n_features}; expected {self.n_inputs}")
        if offset is not None and batch.n_rows:
            offsets = offset
            if offsets.shape[0] != batch.n_rows or offsets.shape[1] != self.n_outputs:
                raise ValueError(f"offset has shape {offset.shape}; expected {batch.n_rows, self.n_outputs}")
            job.data.offset = &offsets[0, 0]
        return self._run_job(&job, thread_pool)

    def predict_row(self, row, int output_type):
        """Return the predictions for one NumPy `row`, or None if copy_float_row does not support it.

        Every input of the model must be numeric.
        """
        cdef double[MAX_DIRECT_INPUTS] values
        cdef PredictionJob job = self._create_job(1, output_type)
        job.data.row = &values[0]
        return self._run_job(&job, None) if copy_float_row(row, self.n_inputs, values) else None

    cdef inline PredictionJob _create_job(self, Py_ssize_t n_rows, int output_type) noexcept:
        cdef PredictionJob job
        memset(&job, 0, sizeof(PredictionJob))
        job.predictor, job.data.output_type = <void*>self.predictor, output_type
        job.n_rows, job.n_blocks = n_rows, 1
        return job

    cdef _run_job(self, PredictionJob* job, ThreadPool thread_pool):
        cdef Py_ssize_t n_rows = job.n_rows
        cdef Py_ssize_t n_threads = 1 if thread_pool is None else thread_pool.n_cpus
        cdef Py_ssize_t width = max(self.n_outputs, 2 if job.data.output_type == OUTPUT_PROBABILITIES else 0)
        result = empty(n_rows) if width == 1 else empty((n_rows, width))
        if n_rows == 0:
            return result
        cdef Py_buffer buffer
        PyObject_GetBuffer(result, &buffer, PyBUF_WRITABLE)
        job.data.out = <double*>buffer.buf
        PyBuffer_Release(&buffer)

        cdef Py_ssize_t n_tasks = self._set_task_sizes(job, n_threads)
        cdef void* arena = malloc(n_threads * job.n_blocks * job.scratch_bytes + CACHE_LINE_BYTES)
        if arena == NULL:
            raise MemoryError
        job.scratch = align_to_cache_line(arena)
        cdef double cost_ns = self.estimate_cost_ns(n_rows)
        try:
            if thread_pool is not None:
                thread_pool.parallel_for(run_prediction_task, job, n_tasks, cost_ns)
            else:
                job.task_rows = n_rows
                with nogil:
                    run_prediction_task(job, 0, 0)
        finally:
            free(arena)
        return result

    cdef Py_ssize_t _set_task_sizes(self, PredictionJob* job, Py_ssize_t n_threads) noexcept:
        """Set the block and task sizes of `job`, and return the task count.

        Blocks are as large as possible while every thread has one and KeyboardInterrupt is not delayed.
        """
        cdef Py_ssize_t thread_rows = (job.n_rows + n_threads - 1) // n_threads
        cdef double row_ns = self.estimate_cost_ns(thread_rows) / thread_rows
        job.block_rows = min(thread_rows, <Py_ssize_t>min(MAX_TASK_NS / row_ns + 1, BLOCK_ROWS))
        cdef Block block
        job.scratch_bytes = self.predictor.allocate_block(&block, job.block_rows, NULL)
        cdef Py_ssize_t max_blocks, n_iterations, thread_blocks = (thread_rows - 1) // job.block_rows + 1
        cdef Py_ssize_t tree_bytes = self.layout.n_leaves * LEAF_BYTES
        if tree_bytes > MAX_CACHED_BYTES:
            max_blocks = min(tree_bytes // job.scratch_bytes + 1, <Py_ssize_t>MAX_BLOCKS)
            n_iterations = (thread_blocks - 1) // max_blocks + 1
            job.n_blocks = (thread_blocks - 1) // n_iterations + 1
        cdef Py_ssize_t target_rows = <Py_ssize_t>min(TARGET_TASK_NS / row_ns, thread_rows / 8.0)
        job.task_rows = job.n_blocks * job.block_rows
        job.task_rows *= target_rows // job.task_rows + 1
        return (job.n_rows + job.task_rows - 1) // job.task_rows


cdef void run_prediction_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef PredictionJob* job = <PredictionJob*>context
    cdef Block[MAX_BLOCKS] blocks
    cdef Block* block
    cdef Py_ssize_t index, start = task * job.task_rows, stop = min(start + job.task_rows, job.n_rows)
    cdef uint8_t* scratch = job.scratch + thread * job.n_blocks * job.scratch_bytes
    for index in range(job.n_blocks):
        block = &blocks[index]
        (<BlockPredictor>job.predictor).allocate_block(block, job.block_rows, scratch)
        scratch += job.scratch_bytes
        # These keep no state between groups of trees, so the blocks share one cached copy.
        block.suffix_masks = blocks[0].suffix_masks
        block.leaves, block.cursors = blocks[0].leaves, blocks[0].cursors
    while start < stop:
        index = 0
        while index < job.n_blocks and start < stop:
            blocks[index].start, blocks[index].n_rows = start, min(stop - start, job.block_rows)
            start += job.block_rows
            index += 1
        (<BlockPredictor>job.predictor).predict_blocks(&job.data, blocks, index)
