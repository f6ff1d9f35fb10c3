"""An ensemble's features as a table."""

import pyarrow as pa

from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.split_importances import sum_splits_by_feature
from arrowgbm.features.transform import FeatureTransform


def create_feature_table(ensemble: Ensemble) -> pa.Table:
    transforms, schema = [feature.transform for feature in ensemble.features], ensemble.schema
    gains = sum_splits_by_feature(ensemble, by_gain=True)
    columns = [[schema.names[source] for source in transform.sources] for transform in transforms]
    return pa.table(
        {
            "kind": pa.array([transform.kind for transform in transforms], pa.large_string()),
            "columns": pa.array(columns, pa.large_list(pa.large_string())),
            "detail": pa.array(map(_describe_transform, transforms), pa.large_string()),
            "n_splits": sum_splits_by_feature(ensemble, by_gain=False),
            "gain_fraction": gains / (gains.sum() or 1),
        }
    )


def _describe_transform(transform: FeatureTransform) -> str | None:
    """A transform's string fields, such as a calendar field, distinguish the features of one kind."""
    return ", ".join(value for value in vars(transform).values() if isinstance(value, str)) or None
