"""The arguments of one call of `fit`, in the form that all estimators share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.estimators.eval_sets import EvalSets
from arrowgbm.tables.row_arguments import RowArguments


@dataclass(frozen=True)
class FitRequest:
    X: Any
    row_arguments: RowArguments
    eval_sets: EvalSets
    callbacks: Sequence[Any] | None
    eval_arguments: Collection[str] = ()  # the per-row `eval_*` arguments passed, without the prefix
    eval_metric: Any = None
    exclude: Any = None  # the name(s) of columns of X that are not features
    previous: Ensemble | None = None  # the model to continue
    param_overrides: dict[str, Any] = field(default_factory=dict)  # fields of Params that `fit` sets

    def get_argument_names(self) -> set[str]:
        """Return the names of the `fit` arguments that were passed or inherited as column names."""
        eval_names = {*self.eval_arguments} | {
            *arguments.to_dict() for _, arguments in self.eval_sets.values()
        }
        names = {*self.row_arguments.to_dict(), *(f"eval_{name}" for name in eval_names)}
        if self.eval_sets:
            names.add("eval_set")
        if self.eval_metric is not None:
            names.add("eval_metric")
        return names
