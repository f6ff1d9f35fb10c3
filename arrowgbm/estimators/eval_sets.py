"""Parsing of `eval_set` and the `eval_*` arguments of `fit`."""

from typing import Any

from arrowgbm.tables.offsets import OFFSET_ARGUMENTS, is_portable_offset
from arrowgbm.tables.row_arguments import ARGUMENT_SPECS, RowArguments, get_column_names

type EvalSets = dict[str, tuple[Any, RowArguments]]


def parse_eval_sets(eval_set: Any, training_arguments: RowArguments, **eval_arguments: Any) -> EvalSets:
    """Return the evaluation sets by name. `eval_arguments` are RowArguments fields, or lists of them.

    An argument that names columns of the training frame names them in the evaluation frames too.
    """
    if eval_set is None:
        return {}
    is_list = isinstance(eval_set, list | tuple) and all(map(_is_pair, eval_set)) and len(eval_set) > 0
    pairs = eval_set if is_list else [eval_set]
    if not all(map(_is_pair, pairs)):
        raise ValueError("eval_set must be a pair (X, y) or a list of such pairs")
    column_arguments = {
        name: value for name, value in training_arguments.to_dict().items() if _refers_to_columns(name, value)
    }
    parsed_sets = {}
    for index, (X, y) in enumerate(pairs):
        values = {
            name: _select_eval_argument(name, value, index, len(pairs), is_list)
            for name, value in eval_arguments.items()
        }
        overrides = {name: value for name, value in (values | {"y": y}).items() if value is not None}
        set_name = "validation" if len(pairs) == 1 else f"validation_{index}"
        parsed_sets[set_name] = X, RowArguments(**column_arguments | overrides)
    return parsed_sets


def parse_eval_triples(eval_set: Any, row_arguments: RowArguments) -> EvalSets:
    """Parse FormulaBoost's `eval_set`, whose entries also have a `model_input`."""
    if eval_set is None:
        return {}

    def is_triple(value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == 3 and all(part is not None for part in value)

    is_list = isinstance(eval_set, list | tuple) and len(eval_set) > 0 and all(map(is_triple, eval_set))
    if not is_list and not (isinstance(eval_set, tuple) and is_triple(eval_set)):
        raise ValueError("eval_set must be a triple (Z, y, model_input) or a list of such triples")
    triples = eval_set if is_list else [eval_set]
    return parse_eval_sets(
        [(Z, y) for Z, y, _ in triples], row_arguments, model_input=[x for _, _, x in triples]
    )


def _is_pair(value: Any) -> bool:
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    # Two rows of numbers, or a list of two pairs, is not itself a pair.
    is_nested_pair = isinstance(value[0], tuple) and _is_pair(value[0])
    return not is_nested_pair and not isinstance(value[0], int | float | str)


def _refers_to_columns(argument: str, value: Any) -> bool:
    if argument in OFFSET_ARGUMENTS:
        return is_portable_offset(value)
    return bool(get_column_names(value, holds_text=ARGUMENT_SPECS[argument].kind != "numeric"))


def _select_eval_argument(name: str, value: Any, index: int, n_sets: int, is_list: bool) -> Any:
    is_per_set = is_list and isinstance(value, list | tuple) and len(value) == n_sets
    if is_per_set and not isinstance(value[0], int | float):
        return value[index]
    if n_sets > 1 and value is not None and not _refers_to_columns(name, value):
        raise ValueError(
            f"eval_{name} must be a list with an entry for each of the {n_sets} pairs in eval_set"
        )
    return value
