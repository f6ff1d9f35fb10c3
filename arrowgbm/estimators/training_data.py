"""What a finished ensemble records about its training table."""

from dataclasses import replace

from arrowgbm.boosting.task import TrainingTask
from arrowgbm.dataset.profiling import build_profile
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.prediction.fingerprint import create_fingerprint
from arrowgbm.tables.offsets import get_plain_columns
from arrowgbm.tables.row_arguments import RowArguments


def record_training_data(ensemble: Ensemble, task: TrainingTask, arguments: RowArguments) -> Ensemble:
    """Add the offset's columns and the inputs' profile to a pruned ensemble. Every worker must call it."""
    data = task.data
    if data.metadata.classes is None and data.target.ndim == 1 and data.event is None:
        ensemble = replace(ensemble, target_fingerprint=create_fingerprint(data.target, data.communicator))
    is_exposure = arguments.exposure is not None
    columns = get_plain_columns(arguments.exposure if is_exposure else arguments.offset)
    output = replace(ensemble.output, offset_columns=columns, offset_is_exposure=is_exposure)
    return replace(ensemble, output=output, profile=build_profile(data, ensemble.schema, task.thread_pool))
