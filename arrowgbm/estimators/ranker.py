"""Gradient boosting for learning to rank."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from arrowgbm._kernels.gradients.ranking_loss import OBJECTIVES
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.estimators.gbm import GBM
from arrowgbm.estimators.scoring import collect_stream, read_row_argument, read_sample_weight
from arrowgbm.evaluation import ndcg
from arrowgbm.objectives.base import Objective
from arrowgbm.objectives.ranking import RankingObjective
from arrowgbm.params.conflicts import warn_if_changed
from arrowgbm.params.declaration import (
    BOOLEAN,
    NONE,
    STRING,
    document_parameters,
    integer,
    is_auto,
    list_of,
    one_of,
    param_group,
    parameter,
)
from arrowgbm.params.groups import Params

_OBJECTIVE = one_of(*OBJECTIVES)
_MULTI_STRATEGIES = {"independent": "one_output_per_tree", "joint": "multi_output_tree"}


@param_group
class _Ranker(GBM):
    # A ranker always needs `group`, so metadata routing requests it by default.
    __metadata_request__fit = {"group": True}
    __metadata_request__score = {"group": True}

    ranking_objective: Any = parameter("rank:ndcg", _OBJECTIVE, "The ranking loss.")
    lambdarank_truncation_level: int = parameter(
        32,
        integer(1),
        "Only pairs with a row in this many top positions count, which bounds the cost per row.",
    )
    lambdarank_norm: bool = parameter(
        True,
        BOOLEAN,
        "Divides each pair's weight by its score difference, and normalizes each query's total gradient.",
    )

    def _create_params(self) -> Params:
        params = super()._create_params()
        if set(np.atleast_1d(self.ranking_objective)) <= {"rank:xendcg", "queryrmse"}:
            names = ["lambdarank_truncation_level", "lambdarank_norm"]
            warn_if_changed(self, names, "a pairwise ranking_objective")
        return params

    def _create_ranking_objective(
        self, data: Dataset, thread_pool: ThreadPool, names: list[str]
    ) -> Objective:
        return RankingObjective(
            data, thread_pool, names, self.lambdarank_truncation_level, self.lambdarank_norm
        )

    def score(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        k: int | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        categorical_feature_values: Any = None,
    ) -> float:
        """Return the mean NDCG@`k` over queries (None for all rows). Per-row arguments may name columns."""
        if group is None:
            raise ValueError(
                "score needs group, one query id per row; scikit-learn's cross-validation passes it on "
                "after sklearn.set_config(enable_metadata_routing=True)"
            )
        X = collect_stream(X, y=y, group=group, sample_weight=sample_weight, offset=offset)
        scores = self.predict(X, offset=offset, categorical_feature_values=categorical_feature_values)
        y = read_row_argument(X, "y", y, len(scores), self._model.output_names)
        group = read_row_argument(X, "group", group, len(scores))
        sample_weight = read_sample_weight(X, sample_weight, len(scores))
        by_label = [np.atleast_2d(np.transpose(columns)) for columns in (y, scores)]
        if len(by_label[0]) != len(by_label[1]):
            raise ValueError(f"y has {len(by_label[0])} column(s), but the model ranks by {len(by_label[1])}")
        pairs = zip(*by_label, strict=True)
        return float(np.mean([ndcg(*pair, group=group, k=k, sample_weight=sample_weight) for pair in pairs]))


@document_parameters
@param_group
class GBMRanker(_Ranker):
    """Gradient-boosted trees whose scores order the rows of each query, the most relevant first."""

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> Objective:
        if data.target.ndim > 1:
            raise ValueError(
                "GBMRanker takes one column of relevance labels as y; MultiLabelGBMRanker takes several"
            )
        return self._create_ranking_objective(data, thread_pool, [self.ranking_objective])


@document_parameters
@param_group
class MultiLabelGBMRanker(_Ranker):
    """Ranks the same queries by several relevance columns, and predicts a score column for each."""

    ranking_objective: Any = parameter(
        "rank:ndcg",
        _OBJECTIVE | list_of(_OBJECTIVE, min_length=1),
        "The loss of every label, or one for each.",
    )
    ranking_labels: Any = parameter(
        None,
        list_of(STRING, min_length=1) | NONE,
        "A name for each label. None takes the names of y's columns.",
    )
    multi_label_mode: str = parameter(
        "independent",
        one_of(*_MULTI_STRATEGIES),
        "Each round grows a tree for each label, or one multi-output tree for all labels.",
    )

    def _create_params(self) -> Params:
        params, strategy = super()._create_params(), _MULTI_STRATEGIES[self.multi_label_mode]
        if not is_auto(params.multi_strategy) and params.multi_strategy != strategy:
            raise ValueError(
                f"multi_strategy={params.multi_strategy!r} contradicts "
                f"multi_label_mode={self.multi_label_mode!r}"
            )
        if self.ranking_labels is not None and len(set(self.ranking_labels)) < len(self.ranking_labels):
            raise ValueError(f"ranking_labels must all differ, not {self.ranking_labels!r}")
        return params.replace(multi_strategy=strategy)

    def _create_objective(self, data: Dataset, thread_pool: ThreadPool) -> Objective:
        n_labels, names = data.target.size // data.n_rows, self.ranking_objective
        names = [names] * n_labels if isinstance(names, str) else [str(name) for name in names]
        for name, values in ("ranking_objective", names), ("ranking_labels", self.ranking_labels):
            if values is not None and len(values) != n_labels:
                raise ValueError(f"{name} has {len(values)} entries, but y has {n_labels} column(s)")
        return self._create_ranking_objective(data, thread_pool, names)

    def _get_output_names(self, objective: Objective) -> list[str]:
        names = objective.data.target_names if self.ranking_labels is None else self.ranking_labels
        if names is None:
            return [f"label_{index}" for index in range(objective.n_outputs)]
        return [*map(str, names)]

    @property
    def ranking_labels_(self) -> list[str]:
        """The names of the columns of scores."""
        return list(self._model.output_names or ())

    def _compute_output(self, name: str, *arguments: Any) -> np.ndarray:
        """`predict` returns n x K scores for K labels, even for K = 1."""
        return _ensure_2d(super()._compute_output(name, *arguments))

    @staticmethod
    def predict_from_artifact(artifact_bytes: bytes, X: Any, **arguments: Any) -> np.ndarray:
        """Return the result of `predict` for the model file contents `artifact_bytes`."""
        return _ensure_2d(GBM.predict_from_artifact(artifact_bytes, X, **arguments))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _ensure_2d(scores: np.ndarray) -> np.ndarray:
    return scores[:, None] if scores.ndim == 1 else scores
