"""Reads a table and its per-row arguments into a `Dataset`."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm.dataset.bin_edges import BinEdgeFinder, BinningStrategy, sample_rows
from arrowgbm.dataset.builder import BinnedDatasetBuilder
from arrowgbm.dataset.classes import drop_unseen_classes
from arrowgbm.dataset.compact_dates import find_compact_dates, list_date_candidates
from arrowgbm.dataset.dataset import Dataset, DatasetMetadata
from arrowgbm.dataset.derived_features import propose_transforms, select_features
from arrowgbm.dataset.integer_offsets import find_offset_columns
from arrowgbm.dataset.label_columns import find_label_inputs, find_named_label_columns
from arrowgbm.dataset.ordinal_inputs import create_ordinal_features, declare_categories, read_declared_orders
from arrowgbm.dataset.profiling import InputRanges
from arrowgbm.dataset.rare_inputs import find_rare_inputs
from arrowgbm.dataset.row_fields import create_row_fields
from arrowgbm.dataset.schema_inference import infer_schema
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.dataset.sparse_reading import read_sparse_bins, separate_sparse_features
from arrowgbm.dataset.text_columns import TextCollector, detect_text_columns
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.params.by_feature import expand_per_feature
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.reader import TableReader, format_names
from arrowgbm.tables.row_arguments import RowArguments, get_column_names
from arrowgbm.tables.row_order import validate_row_order
from arrowgbm.tables.schema import Column, Schema
from arrowgbm.tables.streams import SpooledStream, is_one_shot, open_reader

# Memory for the binning sample. Streams and clusters get more, since each further group costs a scan.
_SAMPLE_BYTES = 4 << 20
_SCANNED_SAMPLE_BYTES = 128 << 20


@dataclass(frozen=True)
class BinningConfig:
    target: Literal["numbers", "classes"]
    strategy: BinningStrategy = "quantile"
    max_bins: int = 256  # including the missing bin
    categorical: Sequence[int | str] = ()
    column_types: Mapping[int | str, str] = field(default_factory=dict)
    derive_features: bool = False
    exclude: Sequence[str] = ()
    label_names: Sequence[str] = ()  # the names of y's own columns, which are excluded if X has them
    monotone_constraints: Any = None
    revised_columns: Sequence[Column] = ()  # these replace the inferred columns of the same names
    seed: int = 0
    min_data_in_leaf: int | None = 1  # None if the search chooses it
    max_kept_values: float = 0  # `Dataset.values` is kept if the training set has fewer values than this

    def keeps_values(self, n_rows: int, n_features: int) -> bool:
        return n_rows * n_features < self.max_kept_values


def read_dataset(
    X: Any,
    arguments: RowArguments,
    config: BinningConfig,
    context: ExecutionContext,
    reference: DatasetMetadata | None = None,
    is_eval_set: bool = False,
) -> Dataset:
    """Bin X. An evaluation set takes the bins and categories of `reference`; a continued fit extends them."""
    if arguments.y is None:
        raise ValueError("fitting requires y to be passed, but the target y is None")
    validate_row_order(X, **arguments.to_dict())
    if is_one_shot(X):
        # The file has no name, so it is removed however the process ends.
        with tempfile.TemporaryFile() as file:
            return read_dataset(
                SpooledStream(open_reader(X), file), arguments, config, context, reference, is_eval_set
            )

    communicator = context.communicator
    exclude = [*config.exclude, *find_named_label_columns(X, config.label_names if not reference else ())]
    source = TrainingSource(X, arguments, config.target == "classes", is_eval_set, communicator, exclude)
    schema = reference.schema if reference else _create_schema(source, config, communicator)
    constraints = None if is_eval_set else config.monotone_constraints
    orders = read_declared_orders(source, schema, constraints, communicator)
    schema = declare_categories(schema, orders)
    reader = TableReader(schema, source.table_name, learn_categories=not is_eval_set, warns=bool(reference))
    if reference and is_eval_set:
        metadata = reference
    else:
        metadata = _create_metadata(source, reader, config, context, reference)

    features = sorted(
        [*metadata.features, *metadata.previous_features], key=lambda feature: feature.transform.source
    )
    keep_values = config.keeps_values(source.total_rows, len(features) + len(metadata.sparse_features))
    builder = BinnedDatasetBuilder(reader, features, source.n_rows, keep_values, context.thread_pool)
    ranges = InputRanges(schema, context.thread_pool, source.is_sparse)
    text_collector = TextCollector(schema, source.n_rows, is_eval_set)
    for inputs in source.plan_scans(len(schema.names)):
        transforms = [item.transform for item in features if item.transform.source in inputs]
        sources = sorted({*inputs, *(*transform.sources for transform in transforms)})
        is_last_scan = inputs.stop == len(schema.names)
        for row_offset, batch in source.scan_batches(reader, sources, read_arguments=is_last_scan):
            builder.add_batch(batch, row_offset, inputs)
            text_collector.add_batch(batch, row_offset, inputs)
            ranges.add_batch(batch, inputs)

    if not is_eval_set:
        schema = builder.finalize_categories(communicator)
    if reference is None:
        schema = detect_text_columns(schema, source.total_rows, _list_untyped_inputs(schema, config))
    row_fields, classes = create_row_fields(source, schema, metadata.classes, communicator)
    data = Dataset(
        metadata=replace(
            metadata, schema=schema, classes=classes, ordinal_features=create_ordinal_features(schema, orders)
        ),
        n_rows=source.n_rows,
        first_row=source.first_row,
        total_rows=source.total_rows,
        bins=builder.bins,
        sparse_bins=read_sparse_bins(metadata.sparse_features, source, reader),
        codes=builder.codes,
        values=builder.values,
        texts=text_collector.finalize(schema, builder.codes),
        input_ranges=ranges.values,
        max_bins=config.max_bins,
        communicator=communicator,
        **row_fields,
    )
    if not reference and (revised_config := _revise_config(config, data, source, reader, arguments)):
        del data, builder
        return read_dataset(X, arguments, revised_config, context)
    return drop_unseen_classes(data) if is_eval_set else data


def _create_schema(source: TrainingSource, config: BinningConfig, communicator: Communicator) -> Schema:
    column_types = {key: value for key, value in config.column_types.items() if key not in config.exclude}
    schema = infer_schema(source, config.categorical, column_types, config.derive_features, communicator)
    return schema.replace_columns(
        {schema.find_input(item.name, "X"): item for item in config.revised_columns}
    )


def _revise_config(
    config: BinningConfig, data: Dataset, source: TrainingSource, reader: TableReader, arguments: RowArguments
) -> BinningConfig | None:
    """Return the config with which to read X again, or None. That is rare, and saves others a scan."""
    schema = data.metadata.schema
    names = [schema.names[index] for index in find_label_inputs(data, source, reader)]
    # A named X usually includes the column that y came from. Any other match is worth a warning.
    if names and schema.named and not get_column_names(arguments.y):
        return replace(config, exclude=[*config.exclude, *names])
    if names:
        warn_user(f"the column(s) {format_names(names)} of X equal y, so they are not features")
    columns = [Column(name, "missing") for name in names] or find_offset_columns(data, source)
    if config.derive_features and not names:
        declared_keys = {*config.column_types, *config.categorical}
        inputs = [
            index
            for index in list_date_candidates(data)
            if declared_keys.isdisjoint((index, schema.names[index]))
        ]
        columns += find_compact_dates(source, schema, inputs, data.communicator).values()
    return replace(config, revised_columns=[*config.revised_columns, *columns]) if columns else None


def _mark_derived_inputs(schema: Schema, config: BinningConfig) -> np.ndarray:
    """A derived feature is not monotone in its source, so a constrained input has none."""
    directions = expand_per_feature("monotone_constraints", config.monotone_constraints, 0, schema)
    return (directions == 0) & config.derive_features


def _list_untyped_inputs(schema: Schema, config: BinningConfig) -> list[int]:
    """Return the categorical inputs whose type is neither declared nor given by a format."""
    declared_keys = {*config.column_types, *config.categorical}
    is_derived = _mark_derived_inputs(schema, config)
    return [
        index
        for index, column in enumerate(schema.input_columns)
        if column.kind == "category"
        and is_derived[index]
        and declared_keys.isdisjoint((index, column.name))
        and not column.text_format
    ]


def _create_metadata(
    source: TrainingSource,
    reader: TableReader,
    config: BinningConfig,
    context: ExecutionContext,
    previous: DatasetMetadata | None,
) -> DatasetMetadata:
    """Select and bin the features of a training set. `previous` is that of the model to continue."""
    schema, metadata = reader.schema, previous or DatasetMetadata(reader.schema, ())
    is_rare, min_data_in_leaf = find_rare_inputs(
        source, reader, config.min_data_in_leaf, context.communicator
    )
    derived_inputs = set(np.flatnonzero(_mark_derived_inputs(schema, config)).tolist())
    transforms = propose_transforms(schema, np.flatnonzero(~is_rare).tolist(), derived_inputs)
    features = select_features(_fit_bins(transforms, source, reader, config, context)) if transforms else ()
    keep_values = config.keeps_values(source.total_rows, len(features) + len(metadata.previous_features))
    features, sparse_features = separate_sparse_features(features, source, reader, keep_values)
    return replace(
        metadata, features=features, sparse_features=sparse_features, min_data_in_leaf=min_data_in_leaf
    )


def _fit_bins(
    transforms: list[FeatureTransform],
    source: TrainingSource,
    reader: TableReader,
    config: BinningConfig,
    context: ExecutionContext,
) -> list[Feature]:
    """`transforms` are ordered by source."""
    slots = FeatureSlots(transforms, len(reader.schema.kinds))
    transform_by_slot = dict(zip(slots.indices.tolist(), transforms, strict=True))

    def scan_slots(indices: np.ndarray) -> Iterator[tuple[int, Batch]]:
        inputs = (*transform_by_slot[slot].sources for slot in indices.tolist())
        return ((start, slots.bind(batch)) for start, batch in source.scan_batches(reader, inputs))

    sample = sample_rows(
        source.first_row, source.n_rows, source.total_rows, len(transforms), config.max_bins, config.seed
    )
    finder = BinEdgeFinder(
        scan_slots,
        source.n_rows,
        sample,
        config.strategy,
        config.max_bins,
        context.thread_pool,
        context.communicator,
        source.is_sparse,
    )
    sample_bytes = (
        _SCANNED_SAMPLE_BYTES if source.is_stream or context.communicator.size > 1 else _SAMPLE_BYTES
    )
    edges = []
    for inputs in source.plan_scans(len(reader.schema.kinds)):
        edges += finder.find(slots.indices[[item.source in inputs for item in transforms]], sample_bytes)
    return [*map(Feature.from_edges, transforms, edges, strict=True)]
