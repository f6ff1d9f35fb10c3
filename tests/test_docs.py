"""Run each documentation page's Python blocks in order, and the example scripts.

In a guide, a `text` block directly after a Python block holds that block's output.
`python tests/test_docs.py [GUIDE ...]` regenerates those blocks and the guides' plots.
"""

import contextlib
import io
import os
import re
import runpy
import shutil
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).resolve().parent.parent
GUIDE_DIRECTORY = ROOT / "docs/guides"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK_PATTERN = re.compile(
    r"^```(?P<language>python|py)\n(?P<code>.*?)^```$(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
ENVIRONMENT = {"MPLBACKEND": "Agg", "MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def run_page(page, languages=("python",)):
    """Run a page's blocks. Return their variables, and the page with the actual output in its `text` blocks.

    `py` marks a block that needs a package outside the test environment. Warnings count as output.
    """
    text, namespace = page.read_text(), {"__name__": "manual"}

    def run_block(block):
        if block["language"] not in languages:
            return block[0]
        line_padding = "\n" * text.count("\n", 0, block.start("code"))
        with contextlib.redirect_stdout(io.StringIO()) as output, warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = print_user_warning
            exec(compile(line_padding + block["code"], str(page), "exec"), namespace)
        source = f"```{block['language']}\n{block['code']}```"
        return f"{source}\n\n```text\n{output.getvalue()}```" if output.getvalue() else source

    return namespace, BLOCK_PATTERN.sub(run_block, text)


def print_user_warning(message, category, *_):
    if issubclass(category, UserWarning):
        print(textwrap.fill(f"{category.__name__}: {message}", 100))


def run_guide(name, languages=("python",)):
    """Run a guide, check its quoted output and the names of its plots, and return its variables."""
    page = GUIDE_DIRECTORY / f"{name}.md"
    namespace, actual_text = run_page(page, languages)
    assert actual_text == page.read_text(), f"stale output: run `python tests/test_docs.py {name}`"
    shown_plots = set(re.findall(r"\]\((\S+\.png)\)", actual_text))
    assert shown_plots == {path.name for path in Path().glob("*.png")}
    assert all((GUIDE_DIRECTORY / plot).exists() for plot in shown_plots)
    return SimpleNamespace(**namespace)


def update_guide(page):
    with tempfile.TemporaryDirectory() as output_directory, contextlib.chdir(output_directory):
        page.write_text(run_page(page)[1])
        for plot in Path().glob("*.png"):
            shutil.copy(plot, GUIDE_DIRECTORY)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_python_blocks_run_without_error(page):
    run_page(page)


def test_churn_guide_finds_leak_and_drift():
    guide = run_guide("churn")
    assert guide.leaky_auc > 0.99 and 0.75 < guide.auc < 0.9
    assert set(guide.reasons["reason_1"]) <= {"tickets", "logins", "fee", "plan"}
    assert set(guide.report.filter(pl.col("psi") > 0.25)["column"]) == {"plan", "logins"}
    assert guide.model.check(guide.july)["psi"].max() < 0.1


def test_forecasting_guide_shows_that_only_time_validation_estimates_backtest_error():
    guide = run_guide("forecasting")
    backtest_rmse = guide.errors["prediction"]
    assert guide.shuffled.validation_score_ < 0.8 * backtest_rmse
    assert guide.model.validation_score_ == pytest.approx(backtest_rmse, rel=0.2)
    assert backtest_rmse < 0.7 * guide.errors["naive"]
    assert 0.8 < guide.coverage < 0.98


def test_pricing_guide_rates_are_balanced_monotone_and_multiplicative():
    guide = run_guide("pricing")
    assert guide.deviance < 0.95 * guide.flat_deviance
    assert guide.model.predict(guide.train).sum() == pytest.approx(guide.train["claims"].sum())
    worse = guide.test.with_columns(pl.col("bonus_malus") + 5)
    assert (guide.model.predict(worse) >= guide.model.predict(guide.test)).all()
    np.testing.assert_allclose(guide.factors.drop("rate").to_numpy().prod(axis=1), guide.factors["rate"])


def test_tuning_guide_search_beats_manual_values_but_not_default():
    losses = run_guide("tuning").losses
    assert losses["default"] < losses["tuned"] < losses["manual"]


def test_tuning_guide_logs_every_trial_and_the_model():
    mlflow = pytest.importorskip("mlflow")
    guide = run_guide("tuning", languages=("python", "py"))
    assert len(mlflow.search_runs(experiment_names=["tuning"])) == len(guide.study.trials) + 1
    assert guide.restored.to_bytes() == guide.tuned.to_bytes()


def run_example(name):
    """Run a script in docs/examples and return its global variables."""
    return runpy.run_path(str(ROOT / "docs/examples" / f"{name}.py"))


def test_quickstart_example_reaches_expected_accuracy():
    example = run_example("quickstart")
    is_late = example["test"]["late"].to_numpy()
    assert (example["model"].predict(example["test"]) == is_late).mean() > 0.75


def test_dose_response_example_extrapolates_to_higher_doses():
    example = run_example("dose_response")
    assert example["errors"]["FormulaBoost"] < 3 < 10 < example["errors"]["GBMRegressor"]
    assert np.corrcoef(example["predictions"].select("midpoint", "true_midpoint"), rowvar=False)[0, 1] > 0.99


def test_boosted_forest_example_stops_early_and_attributes_most_to_height():
    example = run_example("boosted_forest")
    assert example["accuracy"] > 0.9 and example["forest"].stop_reason_ == "early_stopping"
    contributions = example["contribution_by_feature"]
    assert max(contributions, key=contributions.get) == "height"


def test_panel_example_neutralization_reduces_factor_exposure_and_raises_specific_ic():
    results = run_example("panel_ranking")["results"]
    baseline, neutralized = (daily.mean().row(0, named=True) for daily in results.values())
    assert baseline["beta"] > 0.6
    assert abs(neutralized["beta"]) < 0.15
    assert neutralized["specific_return"] > max(baseline["specific_return"] + 0.04, 0.15)


if __name__ == "__main__":
    os.environ |= ENVIRONMENT
    for guide in [GUIDE_DIRECTORY / f"{name}.md" for name in sys.argv[1:]] or GUIDE_DIRECTORY.glob("*.md"):
        update_guide(guide)
