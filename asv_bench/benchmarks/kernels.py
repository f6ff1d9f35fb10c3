"""Single-threaded benchmarks of individual kernels, to localize a change in fit time."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from arrowgbm import GBMClassifier
from arrowgbm._kernels.binning.bin_mapper import BinMapper
from arrowgbm._kernels.binning.binned_matrix import NODE_DTYPE, BinnedMatrix
from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.runtime.counter_rng import generate_uniform
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.traversal.leaf_assignment import LeafAssigner
from arrowgbm.boosting.booster import Booster
from arrowgbm.dataset.encoding import EncodingConfig, encode_datasets
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments

from .tables import Table, generate_data

N_ROWS, N_COLUMNS = 200_000, 28
INGESTION_TABLES = {
    "small": Table(1000, 20),
    "long": Table(1_000_000),
    "wide": Table(10_000, 2000),
    "zeros": Table(content="zeros"),
    "few-values": Table(content="few-values"),
    "strings": Table(content="strings", container="polars"),
}


class RandomNumbers:
    def time_generate_uniform(self) -> None:
        generate_uniform(0, 0, N_ROWS)


class Binning:
    params, param_names = [16, 255, 4096], ["n_edges"]

    def setup(self, n_edges: int) -> None:
        self.values = np.random.default_rng(0).lognormal(size=N_ROWS)
        self.bin_mapper = BinMapper([np.quantile(self.values, np.linspace(0, 1, n_edges))])

    def time_bins(self, n_edges: int) -> None:
        self.bin_mapper.compute_bins(0, self.values)


class Ingestion:
    """From the user's table to binned and encoded features."""

    params, param_names = [[*INGESTION_TABLES, "sparse", "million-categories"]], ["table"]

    def setup(self, table: str) -> None:
        rng = np.random.default_rng(0)
        if table == "sparse":
            self.X = sp.random_array((N_ROWS, 500), density=0.005, format="csr", rng=rng)
        elif table == "million-categories":
            self.X = pl.DataFrame({"id": rng.permutation(1_000_000)}).select(pl.format("user {}", "id"))
        else:
            self.X = generate_data(INGESTION_TABLES[table], INGESTION_TABLES[table].rows, seed=0).X
        self.y = rng.normal(size=self.X.shape[0])

    def time_ingestion(self, table: str) -> None:
        data = read_dataset(
            self.X, RowArguments(self.y), BinningConfig("numbers"), ExecutionContext(ThreadPool(1))
        )
        encode_datasets(data, [], lambda: [self.y], EncodingConfig(), ThreadPool(1))


class LeafAssignment:
    params, param_names = [3, 6, 12], ["depth"]

    def setup(self, depth: int) -> None:
        rng, nodes = np.random.default_rng(0), []

        def append_full_tree(height: int) -> None:
            feature = rng.integers(N_COLUMNS) if height else -1
            nodes.append((feature, len(nodes) + 2**height, -1, rng.integers(64, 192), 0, 0))
            if height:
                append_full_tree(height - 1)
                append_full_tree(height - 1)

        append_full_tree(depth)
        self.nodes, self.leaves = np.array(nodes, NODE_DTYPE), np.empty(N_ROWS, np.uint32)
        self.columns = BinnedMatrix(rng.integers(256, size=(N_COLUMNS, N_ROWS), dtype=np.uint8), N_ROWS)

    def time_assign_leaves(self, depth: int) -> None:
        LeafAssigner(self.columns, self.leaves, ThreadPool(1)).assign(self.nodes, None)


class Growth:
    """The steps of one boosting round, on a booster that has completed one round."""

    TABLES = {"dense": Table(N_ROWS), "zeros": Table(content="zeros"), "small": Table(3000)}
    params, param_names = [list(TABLES), [1, 6, 12]], ["table", "depth"]

    def setup(self, table: str, depth: int) -> None:
        data, recorder = generate_data(self.TABLES[table], self.TABLES[table].rows, seed=0), BoosterRecorder()
        estimator = GBMClassifier(training_policy="manual", n_estimators=1, max_depth=depth, n_jobs=1)
        estimator.fit(data.X, data.y, callbacks=[recorder])
        self.learner, self.training = recorder.booster.updater.learner, recorder.booster.updater.training
        self.quantizer = self.create_quantizer()
        self.tree = self.learner.fit(self.quantizer, 0)

    def create_quantizer(self) -> GradientQuantizer:
        return GradientQuantizer(
            self.training.gradients, self.training.hessians, ThreadPool(1), LOCAL_COMMUNICATOR
        )

    def time_gradients(self, table: str, depth: int) -> None:
        self.training.objective.compute_metric_and_gradients(
            self.training.scores, self.training.gradients, self.training.hessians
        )

    def time_quantizer_scales(self, table: str, depth: int) -> None:
        self.create_quantizer()

    def time_feature_blocks(self, table: str, depth: int) -> None:
        self.learner.matrix.bin_matrix.pack(self.learner.matrix.feature_mask, ThreadPool(1))

    def time_tree(self, table: str, depth: int) -> None:
        """Dominated by histograms at depth 1, and by split finding at depth 12 and on the small table."""
        self.learner.fit(self.quantizer, 0)

    def time_leaf_sums(self, table: str, depth: int) -> None:
        self.quantizer.sum_by_leaf(self.training.score_updater.leaves, len(self.tree.values))

    def time_score_update(self, table: str, depth: int) -> None:
        self.training.score_updater.add_assigned_tree(self.tree, 0.0, self.training.scores, 0)


class BoosterRecorder:
    def after_training(self, booster: Booster) -> None:
        self.booster = booster
