"""Writes the results of asv_bench.compare as a Markdown table and a chart.

python -m asv_bench.report comparison.json --table table.md --chart chart.svg
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

lazy from matplotlib.figure import Figure

from asv_bench.benchmarks.cases import CASES, FASTEST_PEER, VARIANTS

Result = dict[str, Any]


class Comparison(NamedTuple):
    """arrowgbm's result relative to one baseline or one upper bound."""

    baseline: str  # empty for a bound
    metric: str
    baseline_value: float
    ratio: float  # baseline / arrowgbm; higher is better
    min_ratio: float | None

    @property
    def is_met(self) -> bool:
        return self.ratio >= (self.min_ratio or 0)

    def format_verdict(self) -> tuple[str, str]:
        """Return the ratio and the target as text. A `min_ratio` below 1 is shown as a maximum cost."""
        outcome = "met" if self.is_met else "**missed**"
        if not self.baseline:
            return "", f"at most {format_quantity(self.metric, self.baseline_value)}: {outcome}"
        if self.min_ratio is not None and self.min_ratio < 1:
            return f"costs {1 / self.ratio:.2f}x", f"at most {1 / self.min_ratio:.3g}x: {outcome}"
        return f"{self.ratio:.2f}x", "" if self.min_ratio is None else f"{self.min_ratio:g}x: {outcome}"


def format_quantity(metric: str, value: float) -> str:
    if metric.endswith("bytes"):
        return f"{value / 1e6:,.0f} MB {metric.removesuffix('_bytes')}"
    unit, size = ("s", 1) if value >= 0.9995 else ("ms", 1e-3) if value >= 0.9995e-3 else ("µs", 1e-6)
    return f"{value / size:.3g} {unit}"


def compute_comparisons(result: Result) -> list[Comparison]:
    metric = result["metric"]
    values = {name: run[metric] for name, run in result["runs"].items() if metric in run}
    if values.pop("arrowgbm", None) is None:
        return []
    min_ratios = {name: ratio for name, ratio in result["min_ratios"].items() if name in values}
    if peers := [name for name in values if name not in VARIANTS]:
        fastest = min(peers, key=values.__getitem__)
        min_ratios = {fastest: result["min_ratios"].get(FASTEST_PEER)} | min_ratios

    def create_comparison(
        baseline: str, metric: str, baseline_value: float, min_ratio: float | None
    ) -> Comparison:
        ratio = baseline_value / max(result["runs"]["arrowgbm"][metric], 1e-9)
        return Comparison(
            baseline=baseline, metric=metric, baseline_value=baseline_value, ratio=ratio, min_ratio=min_ratio
        )

    return [
        *(create_comparison(name, metric, values[name], ratio) for name, ratio in min_ratios.items()),
        *(create_comparison("", name, bound, 1) for name, bound in result["max_values"].items()),
    ]


def format_case(name: str, result: Result) -> str:
    """Return every run of one case as plain text."""
    lines = [f"{name} ({result['size']})"]
    for library, run in result["runs"].items():
        if "seconds" in run:
            values = "".join(f"{format_quantity(key, run[key]):>16}" for key in run if key != "loss")
            lines.append(f"  {library:20}{values}   loss {run['loss']:.5g}")
        else:
            lines += [f"  {library:20}{outcome}: {reason}" for outcome, reason in run.items()]
    for comparison in compute_comparisons(result):
        ratio, target = comparison.format_verdict()
        against = f"{ratio} against {comparison.baseline}" if comparison.baseline else ""
        lines.append("  => " + "; ".join(filter(None, [against, target.replace("**missed**", "MISSED")])))
    return "\n".join(lines)


def format_environment(environment: Result) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in sorted(environment["versions"].items()))
    return f"Python {environment['python']}, {versions}."


def format_other_peers(result: Result, comparisons: list[Comparison]) -> str:
    """Return the ratio of each peer that has no row of its own, and the peers that were skipped or failed."""
    metric, runs, shown = result["metric"], result["runs"], {item.baseline for item in comparisons}
    own_value = max(runs["arrowgbm"][metric], 1e-9)
    values = {
        name: run[metric] for name, run in runs.items() if metric in run and name not in {*shown, "arrowgbm"}
    }
    parts = [", ".join(f"{name} {values[name] / own_value:.1f}x" for name in sorted(values, key=values.get))]
    for status in "skipped", "failed":
        if names := [name for name, run in runs.items() if status in run]:
            parts.append(f"{status}: {', '.join(names)}")
    return "; ".join(filter(None, parts))


def format_table(results: Result) -> str:
    machine = results["machine"]
    environments = " ".join(map(format_environment, machine["environments"]))
    lines = [
        f"{machine['processor']}, {machine['cores']} cores, {machine['isa']} build. {environments}",
        "",
        "| Case | Size | Threads | arrowgbm | Its loss | Against | Theirs | Their loss | Ratio | Target "
        "| Other peers |",
        "|---|---|--:|--:|--:|---|--:|--:|--:|---|---|",
    ]
    for name, result in results["cases"].items():
        runs = result["runs"]
        if "seconds" not in runs["arrowgbm"]:
            (status,) = runs["arrowgbm"]
            lines.append(f"| {name} | {result['size']} | | **{status}** | | | | | | | |")
            continue
        comparisons = compute_comparisons(result)
        if not comparisons:
            own = format_quantity(result["metric"], runs["arrowgbm"][result["metric"]])
            cells = [name, result["size"], str(result["threads"]), own, *[""] * 6]
            lines.append(f"| {' | '.join(cells)} | {format_other_peers(result, [])} |")
        for index, comparison in enumerate(comparisons):
            cells = ["", "", ""] if index else [name, result["size"], str(result["threads"])]
            cells += [
                format_quantity(comparison.metric, runs["arrowgbm"][comparison.metric]),
                f"{runs['arrowgbm']['loss']:.4g}",
            ]
            if comparison.baseline:
                cells += [
                    comparison.baseline,
                    format_quantity(comparison.metric, comparison.baseline_value),
                    f"{runs[comparison.baseline]['loss']:.4g}",
                ]
            cells += [*[""] * (8 - len(cells)), *comparison.format_verdict()]
            cells.append("" if index else format_other_peers(result, comparisons))
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def save_chart(results: Result, path: Path) -> None:
    """Plot one bar per case: the best peer's time or memory divided by arrowgbm's."""
    best = {
        f"{name} ({comparisons[0].baseline})": comparisons[0]
        for name, result in results["cases"].items()
        if (comparisons := compute_comparisons(result)) and comparisons[0].baseline not in ("", *VARIANTS)
    }
    plot = Figure(figsize=(8, 1.2 + 0.19 * len(best)), layout="constrained")
    axes = plot.subplots()
    ratios = [comparison.ratio for comparison in best.values()]
    colors = ["#2b6cb0" if comparison.is_met else "#dd8452" for comparison in best.values()]
    bars = axes.barh(list(best), [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(min([1, *ratios]) / 1.4, max([2, *ratios]) * 1.5), ylim=(len(best) - 0.3, -0.7))
    axes.set_title("Best peer's time or memory over arrowgbm's (orange: short of the target)", fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    plot.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--table", type=Path, help="a Markdown file (default: stdout)")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    results["cases"] = {name: results["cases"][name] for name in CASES if name in results["cases"]}
    if args.table:
        args.table.write_text(format_table(results), encoding="utf-8")
    else:
        print(format_table(results), end="")
    if args.chart:
        save_chart(results, args.chart)


if __name__ == "__main__":
    main()
