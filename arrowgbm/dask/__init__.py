"""Training and scoring on a Dask cluster. Needs the `dask` extra."""

from arrowgbm.dask.scoring import predict, predict_proba
from arrowgbm.dask.training import fit

__all__ = ["fit", "predict", "predict_proba"]
