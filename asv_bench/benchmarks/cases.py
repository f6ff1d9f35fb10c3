"""One named case per speed, memory and scaling target, shared by `asv_bench.compare` and asv."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .tables import Table

# Equal for all libraries. A case with empty settings uses each library's defaults.
COMMON_SETTINGS = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 6,
    "lambda_l2": 1.0,
    "min_child_hessian": 1.0,
}
FASTEST_PEER = "fastest peer"
DEFAULT_RATIOS = {"catboost": 2.0}  # the other peers' defaults are quicker and much less accurate


@dataclass(frozen=True)
class Case:
    name: str
    workload: str  # a key of workloads.WORKLOADS
    table: Table
    settings: dict[str, Any]
    has_peers: bool = True  # every capable peer runs, unless arrowgbm is only compared with itself
    # The minimum of baseline / arrowgbm. A baseline is FASTEST_PEER, a peer's name, or a key of VARIANTS.
    min_ratios: dict[str, float] = field(default_factory=lambda: {FASTEST_PEER: 2.0})
    max_values: dict[str, float] = field(default_factory=dict)  # upper bounds on arrowgbm's metrics
    metric: str = "seconds"  # the compared metric; "added_bytes" is the increase in peak memory
    rows: int = 0  # to score or explain
    api: str = ""  # the API that the workload calls
    n_threads: int = 2
    n_processes: int = 1  # concurrent processes
    isa: str = ""
    is_slow: bool = False  # takes minutes, so it runs only when named in full

    @property
    def measures_memory(self) -> bool:
        return any(metric.endswith("bytes") for metric in (self.metric, *self.max_values))

    def scale_down(self, scale: float) -> Self:
        """Return the case with its row and tree counts reduced by `scale`."""
        table = replace(self.table, rows=max(int(self.table.rows * scale), min(self.table.rows, 2000)))
        settings = {
            name: max(int(value * scale**0.5), 2) if name == "n_estimators" else value
            for name, value in self.settings.items()
        }
        rows = max(int(self.rows * scale), min(self.rows, 100))
        return replace(self, table=table, settings=settings, rows=rows)


# Baselines that run arrowgbm on a modified case.
VARIANTS: dict[str, Callable[[Case], Case]] = {
    "plain fit": lambda case: replace(case, settings={name: case.settings[name] for name in COMMON_SETTINGS}),
    "one thread": lambda case: replace(case, n_threads=1),
    "tenth of the rows": lambda case: replace(case, table=replace(case.table, rows=case.table.rows // 10)),
    "alone": lambda case: replace(case, n_processes=1),
}


def create_settings(n_estimators: int = 100, **settings: Any) -> dict[str, Any]:
    return COMMON_SETTINGS | {"n_estimators": n_estimators} | settings


def create_fit_case(
    name: str, table: Table, settings: dict[str, Any] = COMMON_SETTINGS, **options: Any
) -> Case:
    return Case(name, "fit", table, settings, **{"min_ratios": {FASTEST_PEER: 2.5}} | options)


def generate_fit_cases() -> Iterator[Case]:
    yield create_fit_case("fit-1k", Table(1000, 20))
    yield create_fit_case("fit-10k", Table(10_000, 20))
    yield create_fit_case("fit-100k", Table())
    yield create_fit_case("fit-1m", Table(1_000_000), min_ratios={FASTEST_PEER: 3})
    yield create_fit_case("fit-10m", Table(10_000_000), create_settings(10))
    yield create_fit_case("fit-10-columns", Table(200_000, 10))
    yield create_fit_case("fit-200-columns", Table(100_000, 200), create_settings(30))
    yield create_fit_case("fit-2000-columns", Table(10_000, 2000), create_settings(15))
    yield create_fit_case("fit-mostly-zero", Table(100_000, 100, content="zeros"), create_settings(50))
    sparse = Table(50_000, 1000, content="sparse", container="scipy")
    yield create_fit_case("fit-sparse", sparse, create_settings(50))
    yield create_fit_case("fit-few-values", Table(content="few-values"))
    yield create_fit_case("fit-many-nulls", Table(content="nulls"))
    yield create_fit_case("fit-strings", Table(content="strings", container="polars"))
    for depth, n_estimators in (3, 100), (9, 50), (12, 30):
        yield create_fit_case(f"fit-depth-{depth}", Table(), create_settings(n_estimators, max_depth=depth))
    for leaves, n_estimators in (31, 100), (255, 50):
        settings = create_settings(n_estimators, tree_growth="leaf", max_leaves=leaves, max_depth=None)
        yield create_fit_case(f"fit-{leaves}-leaves", Table(), settings)
    for classes, n_estimators in (7, 30), (26, 10):
        table = Table(50_000, task="multiclass", classes=classes)
        yield create_fit_case(f"fit-{classes}-classes", table, create_settings(n_estimators))
    yield create_fit_case("fit-least-rows", Table(), create_settings(min_data_in_leaf=20))
    yield create_fit_case("fit-regression", Table(task="regression"))
    yield create_fit_case("fit-eval-set", Table(), api="eval_set")
    yield create_fit_case("fit-one-thread", Table(), n_threads=1)
    yield create_fit_case("fit-avx2", Table(200_000), isa="avx2")
    yield create_fit_case("fit-defaults-10k", Table(10_000), {}, min_ratios=DEFAULT_RATIOS)
    yield create_fit_case("fit-defaults-30k", Table(30_000, 20), {}, min_ratios=DEFAULT_RATIOS)
    documents = Table(3000, 6000, content="tfidf", container="scipy")
    yield create_fit_case("fit-tfidf", documents)
    yield create_fit_case("fit-defaults-tfidf", documents, {}, min_ratios={"lightgbm": 1})
    paired = Table(30_000, 10, content="pairs", container="polars")
    yield create_fit_case("fit-defaults-pairs", paired, {}, min_ratios=DEFAULT_RATIOS)
    yield create_fit_case("fit-defaults-1m", Table(1_000_000), {}, min_ratios=DEFAULT_RATIOS, is_slow=True)
    yield create_fit_case(
        "rank-500k", Table(500_000, 100, "ranking"), create_settings(30, min_child_hessian=1e-3)
    )
    one_query = Table(task="ranking", query_rows=100_000)
    yield create_fit_case(
        "rank-one-query",
        one_query,
        create_settings(30, min_child_hessian=0),
        min_ratios={},
    )


def generate_real_fit_cases() -> Iterator[Case]:
    custom_settings = {
        "letter": create_settings(20),
        "covertype_small": create_settings(50),
        "fars": create_settings(15),
        "kddcup99": create_settings(5),
        "fremtpl2_freq": create_settings(30, objective="poisson"),
        "lightgbm_rank": create_settings(min_child_hessian=1e-3),
    }
    other_names = "california_housing diamonds protein_casp bikeshare aus_injury_claims adult flights_late"
    for name in [
        *f"{other_names} rain_australia mammography higgs_small sylva spambase".split(),
        *custom_settings,
    ]:
        yield create_fit_case(
            f"real-{name}", Table(1_000_000, real=name), custom_settings.get(name, COMMON_SETTINGS)
        )


def generate_mode_cases() -> Iterator[Case]:
    def create_mode_case(
        name: str, min_ratios: dict[str, float], task: str = "regression", **settings: Any
    ) -> Case:
        return create_fit_case(
            f"mode-{name}",
            Table(task=task),
            create_settings(50, **settings),
            has_peers=FASTEST_PEER in min_ratios,
            min_ratios=min_ratios,
        )

    faster, low_overhead, high_overhead = (
        {FASTEST_PEER: 2.5},
        {"plain fit": 1 / 1.6},
        {"plain fit": 1 / 3},
    )
    yield create_mode_case("poisson", faster, "counts", objective="poisson")
    yield create_mode_case("gamma", faster, "positive", objective="gamma")
    yield create_mode_case("tweedie", faster, "counts", objective="tweedie")
    yield create_mode_case("quantile", faster, objective="quantile", quantile_alpha=0.9)
    yield create_mode_case("absolute-error", faster, objective="absolute_error")
    yield create_mode_case("huber", faster, objective="huber")
    yield create_mode_case("sampling", faster, row_subsample=0.7, col_subsample=0.7)
    yield create_mode_case("goss", faster, boosting_mode="goss")
    yield create_mode_case("dart", faster, boosting_mode="dart")
    yield create_mode_case("monotone", faster, monotone_constraints=[1, -1, 0, 0] * 7)
    yield create_mode_case(
        "interaction", faster, interaction_constraints=[list(range(i, 28, 2)) for i in range(2)]
    )
    yield create_mode_case("feature-weights", faster, feature_weights=[1.0, 0.5] * 14)
    yield create_mode_case("linear", faster | high_overhead, leaf_model="linear")
    yield create_mode_case("dro", low_overhead, leaf_solver="dro")
    yield create_mode_case("morph", low_overhead, training_mode="morph")
    yield create_mode_case("neutral-gradients", low_overhead, neutralization="per_round_gradient")
    yield create_mode_case("split-penalty", high_overhead, neutralization="split_penalty", factor_penalty=0.1)


def generate_scoring_cases() -> Iterator[Case]:
    numeric_table = Table(20_000, task="regression")
    frame = replace(numeric_table, container="polars")

    def create_score_case(
        name: str, rows: int, table: Table = numeric_table, settings: dict = COMMON_SETTINGS, **options: Any
    ) -> Case:
        min_ratios = {FASTEST_PEER: 4 if settings.get("max_depth") == 6 and rows >= 2048 else 2}
        return Case(
            f"score-{name}", "score", table, settings, rows=rows, **{"min_ratios": min_ratios} | options
        )

    yield create_score_case("256", 256)
    yield create_score_case("2048", 2048)
    yield create_score_case("10k", 10_000)
    yield create_score_case("100k", 100_000)
    yield create_score_case("1m", 1_000_000)
    yield create_score_case(
        "2000-trees", 20_000, replace(numeric_table, rows=4000), create_settings(2000, learning_rate=0.01)
    )
    for depth in 4, 8, 12:
        yield create_score_case(f"depth-{depth}", 100_000, settings=create_settings(max_depth=depth))
    leaf_wise = create_settings(1000, tree_growth="leaf", max_leaves=100, max_depth=None, learning_rate=0.03)
    yield create_score_case("leaf-wise", 20_000, replace(numeric_table, rows=4000), leaf_wise)
    yield create_score_case("7-classes", 50_000, Table(8000, task="multiclass", classes=7))
    yield create_score_case("300-columns", 20_000, replace(numeric_table, rows=5000, columns=300))
    for api in "frame", "batches", "expr":
        yield create_score_case(api, 200_000, frame, api=api)
    yield create_score_case("strings", 100_000, replace(frame, content="strings"))
    paired = replace(frame, columns=10, content="pairs")
    yield create_score_case("pairs", 100_000, paired, {}, min_ratios=DEFAULT_RATIOS)
    yield create_score_case("flights_late", 80_000, Table(1_000_000, real="flights_late"))
    yield Case(
        "row-numpy",
        "row",
        numeric_table,
        COMMON_SETTINGS,
        min_ratios={FASTEST_PEER: 1.2},
    )
    for api in "dict", "batch", "frame":
        yield Case(
            f"row-{api}", "row", frame, COMMON_SETTINGS, min_ratios={}, max_values={"seconds": 30e-6}, api=api
        )
    large = create_settings(1000, learning_rate=0.01)
    yield Case(
        "cold-start",
        "start",
        replace(numeric_table, rows=4000),
        large,
        min_ratios={FASTEST_PEER: 1},
    )

    def create_shap_case(
        name: str, rows: int, min_ratio: float, settings: dict = COMMON_SETTINGS, **options: Any
    ) -> Case:
        options = {"min_ratios": {FASTEST_PEER: min_ratio}, "rows": rows} | options
        return Case(f"shap-{name}", "shap", numeric_table, settings, **options)

    yield create_shap_case("10k", 10_000, 4)
    yield create_shap_case("one-row", 1, 1)
    yield create_shap_case("depth-12", 500, 1, create_settings(max_depth=12))
    yield create_shap_case("100k", 100_000, 1)
    yield create_shap_case("interactions", 2000, 4, api="interactions")


def generate_memory_and_scaling_cases() -> Iterator[Case]:
    memory = {"metric": "added_bytes", "has_peers": False, "min_ratios": {}}
    bound = {"added_bytes": 1_000_000 * (2.5 * 28 + 48)}
    yield create_fit_case("memory-1m", Table(1_000_000), create_settings(10), **memory, max_values=bound)
    lowest_memory = memory | {
        "has_peers": True,
        "min_ratios": {FASTEST_PEER: 1},
    }
    yield create_fit_case(
        "memory-10m", Table(10_000_000, container="polars"), create_settings(2), **lowest_memory
    )
    # The bound covers the float64 result and half of one column, so a copy of any column fails.
    frame, bound = Table(20_000, task="regression", container="polars64"), {"added_bytes": 2_000_000 * 12}
    yield Case("memory-scoring", "score", frame, COMMON_SETTINGS, **memory, max_values=bound, rows=2_000_000)
    documents, bound = Table(100_000, 1_000_000, content="tfidf", container="scipy"), {"peak_bytes": 2e9}
    yield create_fit_case("memory-wide-sparse", documents, create_settings(10), **memory, max_values=bound)
    stream = Table(10_000_000, 40, container="parquet")
    yield create_fit_case("stream-10m", stream, create_settings(10), max_values={"peak_bytes": 1.5e9})
    yield create_fit_case(
        "scaling-rows",
        Table(2_000_000),
        create_settings(30),
        has_peers=False,
        min_ratios={"tenth of the rows": 1 / 11},
    )
    yield create_fit_case(
        "scaling-threads",
        Table(1_000_000),
        create_settings(50),
        has_peers=False,
        min_ratios={"one thread": 1.7},
    )
    alone = {"has_peers": False, "min_ratios": {"one thread": 1.8}}
    for rows in 1000, 5000, 50_000:
        yield create_fit_case(f"scaling-defaults-{rows // 1000}k", Table(rows, 20), {}, **alone)
    for workload, rows in ("score", 1_000_000), ("shap", 10_000):
        yield Case(f"scaling-{workload}", workload, Table(20_000), COMMON_SETTINGS, rows=rows, **alone)
    yield create_fit_case(
        "scaling-two-at-once",
        Table(500_000),
        create_settings(50),
        has_peers=False,
        min_ratios={"alone": 1 / 2.2},
        n_processes=2,
    )


CASES = {
    case.name: case
    for generate_cases in (
        generate_fit_cases,
        generate_real_fit_cases,
        generate_mode_cases,
        generate_scoring_cases,
        generate_memory_and_scaling_cases,
    )
    for case in generate_cases()
}
