import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.text.sparse_ridge import SparseMatrix

class CorpusBuilder:
    def add_texts(self, batch: Batch) -> None: ...
    def finish(self) -> tuple[np.ndarray, SparseMatrix, SparseMatrix]: ...

def count_token_frequencies(
    text_terms: SparseMatrix, term_tokens: SparseMatrix, row_counts: np.ndarray
) -> np.ndarray: ...
def read_text_codes(batch: Batch, source: int, table: CategoryTable) -> np.ndarray: ...
