"""The ranking kernel's gradients and NDCG, on one thread."""

import numpy as np

from arrowgbm._kernels.gradients.ranking_loss import OBJECTIVES, RankingQueries
from arrowgbm._kernels.runtime.thread_pool import ThreadPool

N_ROWS = 200_000


class Ranking:
    params, param_names = [[*OBJECTIVES, "ndcg"], [10, 100, 100_000]], ["operation", "query_rows"]

    def setup(self, operation: str, query_rows: int) -> None:
        rng = np.random.default_rng(0)
        self.queries = RankingQueries(np.arange(N_ROWS) // query_rows, rng.integers(5, size=N_ROWS))
        self.scores, self.buffers = rng.normal(size=N_ROWS), np.empty((2, N_ROWS), np.float32)

    def time_operation(self, operation: str, query_rows: int) -> None:
        if operation == "ndcg":
            self.queries.compute_ndcg(self.scores, 10, ThreadPool(1))
        else:
            self.queries.compute_gradients(operation, self.scores, *self.buffers, 32, 0, ThreadPool(1))
