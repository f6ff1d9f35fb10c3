"""Detection of a column that predicts the held-out labels on its own."""

from arrowgbm.tuning.trials import Trial, TrialRunner

MAX_LEAK_LOSS = 0.05  # relative to the base score's
MIN_ROWS = 100


def find_leaking_column(runner: TrialRunner, best_trial: Trial) -> str | None:
    """Return the name of such a column, if the table has others. Only the one of largest gain is tested."""
    task = runner.tasks[0]
    schema = task.data.metadata.schema
    if best_trial.loss > MAX_LEAK_LOSS or len(schema.columns) < 2 or task.data.total_rows < MIN_ROWS:
        return None
    source = best_trial.ranked_inputs[0]
    feature_weights = [float(index == source) for index in range(len(schema.names))]
    params = best_trial.params.replace(feature_weights=feature_weights, random_thresholds=False)
    return schema.names[source] if runner.run({"one column": params})[0].loss <= MAX_LEAK_LOSS else None
