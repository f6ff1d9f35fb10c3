"""Parameters, grouped by topic. An estimator's signature consists of the groups that it inherits."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from arrowgbm.params.declaration import (
    BOOLEAN,
    CLOSED_FRACTION,
    FEATURE,
    FRACTION,
    NON_NEGATIVE,
    NONE,
    OPEN_FRACTION,
    Validator,
    auto_parameter,
    dict_of,
    inherit_parameter,
    integer,
    is_auto,
    list_of,
    number,
    one_of,
    param_group,
    parameter,
    to_python_scalar,
)

_DIRECTION = Validator("-1, 0 or 1", lambda x: number(-1, 1, "[]").accepts(x) and x == int(x))
_FEATURES = list_of(FEATURE, ordered=False)
_N_JOBS = NONE | Validator(
    "a non-zero integer up to 1,024", lambda x: integer(-1024, 1024).accepts(x) and x != 0
)
_REAL = number(-math.inf, brackets="()")
_BLEND_WIDE_NAMES = ("n_estimators", "multi_strategy", "derive_features")  # equal for all members of a blend
_DATE_FORMAT = Validator("a date format such as '%d/%m/%Y'", lambda x: isinstance(x, str) and "%" in x)
# These add features that are computed from unbinned values.
NUMERIC_FEATURE_NAMES = (
    "arithmetic_features",
    "oblique_features",
    "decorrelated_features",
    "integer_encodings",
)
SEED = integer(0, 2**64 - 1)
DERIVE_FEATURES_DOC = (
    "Detect dates, numbers and free text in string columns, and derive calendar and text features."
)


@param_group
class RoundParams:
    training_policy: str = parameter(
        "auto",
        one_of("auto", "fast", "best", "manual"),
        'How parameters left on "auto" are resolved. "auto" validates several models and blends the best; '
        '"fast" selects one, in less time; "best" takes about ten times as long; "manual" does no search.',
    )
    n_estimators: int = auto_parameter(
        100, integer(1), "Number of boosting rounds. A continued fit adds this many."
    )
    learning_rate: float = auto_parameter(
        0.1, FRACTION, "Shrinkage factor applied to each tree's leaf values."
    )
    lr_schedule: str = parameter(
        "constant",
        one_of("constant", "warmup_cosine"),
        '"warmup_cosine" raises the learning rate linearly, then applies cosine decay to 1% of its peak.',
    )
    lr_warmup_frac: float = parameter(0.1, CLOSED_FRACTION, "Fraction of the rounds used for warmup.")
    early_stopping_rounds: int | None = parameter(
        None,
        integer(1) | NONE,
        "Stop after this many rounds without improvement on the last `eval_set`, and keep the best round.",
    )
    min_validation_improvement: float = parameter(
        0.0, NON_NEGATIVE, "Minimum change in the validation metric that counts as an improvement."
    )
    warm_start: bool = parameter(False, BOOLEAN, "If True, `fit` continues training the fitted model.")


@param_group
class TreeParams:
    max_depth: int | None = auto_parameter(6, integer(1) | NONE, "Maximum tree depth. None means no limit.")
    tree_growth: str = parameter(
        "level", one_of("level", "leaf"), "Grow trees level-wise, or leaf-wise (largest gain first)."
    )
    max_leaves: int | None = parameter(
        None, integer(2) | NONE, 'Maximum leaves per tree. None means no limit, or 31 under "leaf" growth.'
    )
    min_data_in_leaf: int = auto_parameter(1, integer(1), "Minimum number of sampled rows in a leaf.")
    min_child_hessian: float = parameter(0.0, NON_NEGATIVE, "Minimum sum of hessians in a leaf.")
    min_split_gain: float = parameter(0.0, NON_NEGATIVE, "Gain that a split must exceed.")
    row_subsample: float = auto_parameter(1.0, FRACTION, "Probability that a row is sampled in a round.")
    col_subsample: float = auto_parameter(1.0, FRACTION, "Fraction of features sampled for each round.")
    col_subsample_per_node: float = auto_parameter(
        1.0, FRACTION, "Fraction of the round's features sampled for each node."
    )
    random_thresholds: bool = auto_parameter(
        False,
        BOOLEAN,
        "Evaluate one random threshold per feature, as Extra-Trees does. Gives smoother models.",
    )
    feature_weights: Any = parameter(
        None,
        list_of(NON_NEGATIVE) | dict_of(NON_NEGATIVE) | NONE,
        "Multiplier of each feature's split gain; 0 excludes the feature. Dict keys are indices or names.",
    )
    interaction_constraints: Any = parameter(
        None,
        list_of(_FEATURES, ordered=False) | NONE,
        "Groups of features. A root-to-leaf path may use one group only; ungrouped ones are unrestricted.",
    )
    store_node_stats: bool = parameter(
        False, BOOLEAN, "Store each node's gradient sum, hessian sum and row count."
    )


@param_group
class LeafParams:
    lambda_l1: float = parameter(0.0, NON_NEGATIVE, "L1 regularization on leaf values.")
    lambda_l2: float = auto_parameter(0.0, NON_NEGATIVE, "L2 regularization on leaf values.")
    path_smoothing: float = auto_parameter(
        0.0, NON_NEGATIVE, "Shrink each node's value toward its parent's, weighted as this many rows."
    )
    monotone_constraints: Any = parameter(
        None,
        list_of(_DIRECTION) | dict_of(_DIRECTION) | NONE,
        "Make the prediction increase (1) or decrease (-1) with a feature. Dict keys are indices or names.",
    )
    leaf_model: str = parameter(
        "constant",
        one_of("constant", "linear"),
        '"linear" fits a linear model in each leaf, on the first 8 numeric features of its path.',
    )
    leaf_solver: str = parameter(
        "standard",
        one_of("standard", "dro"),
        '"dro" (distributionally robust optimization) shrinks leaves with high gradient variance.',
    )
    dro_radius: float = parameter(0.05, NON_NEGATIVE, 'Shrinkage strength of "dro", in standard errors.')
    dro_metric: str = parameter("wasserstein", one_of("wasserstein"), 'Distance metric of "dro".')
    multi_strategy: str = auto_parameter(
        "one_output_per_tree",
        one_of("one_output_per_tree", "multi_output_tree"),
        "With several classes or outputs, grow one tree for each, or one tree with vector-valued leaves.",
    )


@param_group
class ModeParams:
    boosting_mode: str = parameter(
        "standard",
        one_of("standard", "goss", "dart"),
        '"goss" samples rows by gradient size, instead of `row_subsample`; "dart" drops earlier rounds.',
    )
    goss_top_rate: float = parameter(
        0.2, OPEN_FRACTION, "Fraction of rows with the largest gradients that GOSS keeps."
    )
    goss_other_rate: float = parameter(
        0.1, OPEN_FRACTION, "Fraction of all rows that GOSS samples from the remaining rows."
    )
    dart_drop_rate: float = parameter(0.1, OPEN_FRACTION, "Probability that DART drops an earlier round.")
    dart_max_drop: int = parameter(50, integer(1), "Maximum number of rounds dropped at once.")
    dart_normalize_type: str = parameter(
        "tree", one_of("tree", "forest"), "Scale the K dropped rounds by K/(K+1) or by 1/(K+1)."
    )
    dart_sample_type: str = parameter(
        "uniform", one_of("uniform", "weighted"), "Drop rounds uniformly, or in proportion to their weight."
    )
    training_mode: str = parameter(
        "auto",
        one_of("auto", "manual", "morph"),
        '"morph" blends an information score into split gains, and shrinks deep leaves and late rounds.',
    )
    morph_rate: float = parameter(0.1, CLOSED_FRACTION, "Shrinkage of the last round's leaf values.")
    evolution_pressure: float = parameter(
        0.2, CLOSED_FRACTION, "Decay rate of the information score's weight."
    )
    info_score_weight: float = parameter(
        0.3, CLOSED_FRACTION, "Maximum weight of the information score in a split gain."
    )
    morph_warmup_iters: int = parameter(5, integer(0), "Rounds before morph modifies split gains.")
    depth_penalty_base: float = parameter(
        0.9, FRACTION, "Factor applied to a leaf's value per three levels of depth."
    )
    balance_penalty: bool = parameter(
        True, BOOLEAN, "Penalize splits whose smaller child has under 10% of the rows."
    )
    neutralization: str = parameter(
        "none",
        one_of("none", "pre_target", "per_round_gradient", "split_penalty"),
        "Residualize the target or each round's gradients against `factor_exposures`. `split_penalty` also "
        "penalizes the exposure of splits. Predictions on new rows can still have factor exposure.",
    )
    factor_neutralization_lambda: float = parameter(
        1e-6, NON_NEGATIVE, "Ridge penalty of the regression on `factor_exposures`."
    )
    factor_penalty: float = parameter(
        0.0, NON_NEGATIVE, 'Weight of the exposure penalty under "split_penalty".'
    )


@param_group
class InputParams:
    column_types: Any = parameter(
        None,
        dict_of(one_of("category", "text", "number", "decimal_comma", "date") | _DATE_FORMAT) | NONE,
        "Overrides the detected type of columns. Keys are indices or names.",
    )
    derive_features: bool = auto_parameter(
        False, BOOLEAN, f'{DERIVE_FEATURES_DOC} Under the automatic policy, "auto" is True.'
    )
    continuous_binning_strategy: str = parameter(
        "quantile",
        one_of("quantile", "linear", "rank"),
        "Bins with equal row counts, equal widths, or equal numbers of distinct values.",
    )
    continuous_binning_max_bins: int = parameter(
        256, integer(2, 65_535), "Maximum bins per feature, including the missing-value bin."
    )
    categorical_feature_indices: Any = parameter(
        None, _FEATURES | FEATURE | NONE, "Numeric columns to treat as categorical."
    )
    categorical_feature_index: Any = parameter(
        None, FEATURE | NONE, "One additional numeric column to treat as categorical."
    )
    max_cat_threshold: int = auto_parameter(
        32, integer(0), "Maximum categories for native splits. Features with more are target-encoded."
    )
    categorical_extras: bool = auto_parameter(
        False, BOOLEAN, "Also target-encode natively split features, and add frequency encodings."
    )
    arithmetic_features: int = auto_parameter(
        0, integer(0, 64), "Adds the differences, products and ratios among this many of `combined_columns`."
    )
    oblique_features: int = auto_parameter(
        0, integer(0, 4096), "Adds this many random signed sums of 2 to 4 standardized `combined_columns`."
    )
    decorrelated_features: int = auto_parameter(
        0, integer(0, 1024), "Adds this many of `combined_columns`, less their regression on 1 to 3 others."
    )
    integer_encodings: int = auto_parameter(
        0, integer(0), "Maximum number of integer `combined_columns` to also target-encode, as if codes."
    )
    combined_columns: Any = auto_parameter(
        None,
        list_of(FEATURE) | NONE,
        "The numeric columns for those four, strongest first; None means all, in order. Columns with a "
        "monotone constraint are never used.",
    )
    categorical_pairs: int = auto_parameter(
        0, integer(0), "Maximum number of interacting pairs of categorical features to encode and count."
    )
    categorical_triples: int = auto_parameter(
        0, integer(0), "Maximum number of triples of categorical features to encode and count."
    )
    categorical_noise_factor: float = auto_parameter(
        1.0, FRACTION, "Multiplier of the split gain of a native category without a significant main effect."
    )
    categorical_smoothing: float | str = parameter(
        "auto",
        one_of("auto") | NON_NEGATIVE,
        'Weight of the global mean in each target encoding, in rows. "auto" estimates it for each encoding.',
    )
    categorical_min_samples_leaf: int = parameter(
        1, integer(1), "Categories with fewer rows are encoded as the global mean."
    )
    categorical_time_aware: bool = parameter(
        False, BOOLEAN, "Encode each training row using only rows with a strictly earlier `time_index`."
    )


def _is_interval(pair: Any) -> bool:
    return list_of(_REAL).accepts(pair) and len(pair) == 2 and pair[0] <= pair[1]


def _is_blend_member(member: Any) -> bool:
    validators = {field.name: field.metadata["validator"] for field in dataclasses.fields(Params)}
    validators = {name: validators[name] for name in _MANUAL_VALUES.keys() - _BLEND_WIDE_NAMES}
    validators |= {"weight": number(0, brackets="()"), "steps": integer(1, 1000), "seed": SEED}
    return isinstance(member, Mapping) and all(
        name in validators and validators[name].accepts(value) and not is_auto(value)
        for name, value in member.items()
    )


@param_group
class BlendParams:
    """What the search adds to the plain parameters, so that `resolved_params_` reproduces its model."""

    blend_members: Any = parameter(
        None,
        list_of(Validator('a dict of "weight", "steps", "seed" and tunable parameters', _is_blend_member), 1)
        | NONE,
        'Boosters whose raw scores are averaged by "weight". Each adds "steps" trees per round (default 1), '
        'and may override `seed` and any parameter with an "auto" default but `n_estimators`, '
        "`multi_strategy` and `derive_features`. If given, there is no search.",
    )
    score_shift: Any = parameter(
        None,
        list_of(_REAL, 1) | one_of("balance") | NONE,
        'A constant per output, added to the raw score after training. "balance" makes the predictions of a '
        "Poisson, gamma or Tweedie model add up to the training total.",
    )
    target_bounds: Any = parameter(
        None,
        list_of(Validator("a [low, high] pair", _is_interval), 1) | NONE,
        "An interval per column of `y`, to which the training targets are clipped.",
    )


@param_group
class SeedParams:
    seed: int = parameter(0, SEED, "Seed for all random sampling.")
    deterministic: bool = parameter(True, BOOLEAN, "If False, each fit draws a new random seed.")


@param_group
class RunParams:
    n_jobs: int | None = parameter(
        None,
        _N_JOBS,
        "Number of threads. None or -1 means all available cores. The model does not depend on it.",
    )
    verbose: Any = parameter(
        "auto",
        one_of("auto") | BOOLEAN | integer(0),
        'Whether to show a progress bar. "auto" shows it for long fits in a terminal or notebook.',
    )


@param_group
class TableParams(RunParams):
    """The input parameters of FormulaBoost and the boosted forests, which have no training policy."""

    continuous_binning_max_bins: int = inherit_parameter(InputParams, "continuous_binning_max_bins", 256)
    categorical_feature_indices: Any = inherit_parameter(InputParams, "categorical_feature_indices", None)
    column_types: Any = inherit_parameter(InputParams, "column_types", None)
    derive_features: bool = parameter(True, BOOLEAN, DERIVE_FEATURES_DOC)
    max_cat_threshold: int = inherit_parameter(InputParams, "max_cat_threshold", 32)


@param_group
class BoostingParams(
    BlendParams, RunParams, SeedParams, InputParams, ModeParams, LeafParams, TreeParams, RoundParams
):
    """All parameters that the boosting loop reads."""


class Params(BoostingParams):
    """An immutable set of boosting parameters."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise dataclasses.FrozenInstanceError(f"cannot assign to {name!r}")
        super().__setattr__(name, value)

    @classmethod
    def from_estimator(cls, estimator: Any, **overrides: Any) -> Params:
        """Return the estimator's parameters, with defaults for the groups that it does not inherit."""
        names = vars(estimator).keys() & {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: to_python_scalar(getattr(estimator, name)) for name in names} | overrides)

    def replace(self, **changes: Any) -> Params:
        return Params(**vars(self) | changes)

    def get_auto_names(self) -> list[str]:
        """Return the names of the tunable parameters that are set to "auto"."""
        return [name for name in _MANUAL_VALUES if is_auto(getattr(self, name))]

    def fill_auto_values(self, values: dict[str, Any]) -> Params:
        """Return a copy in which each "auto" parameter takes its entry in `values`, if there is one."""
        return self.replace(**{name: values[name] for name in self.get_auto_names() if name in values})

    def resolve_derive_features(self) -> Params:
        """Return a copy in which `derive_features` is a boolean: reading precedes the search."""
        return self.fill_auto_values({"derive_features": self.training_policy != "manual"})

    def to_manual(self) -> Params:
        """Return a copy with training_policy="manual" and the manual value for each "auto" parameter."""
        return self.fill_auto_values(_MANUAL_VALUES).replace(training_policy="manual")


_MANUAL_VALUES = {
    field.name: field.metadata["manual"] for field in dataclasses.fields(Params) if "manual" in field.metadata
}
