site_name: arrowgbm
theme:
  name: readthedocs
strict: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            # The estimators' signatures and parameter docs are assembled at import.
            force_inspection: true
            filters: ["!^_", "!^set_.*_request$", "!^get_metadata_routing$"]
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Guides: [guides/churn.md, guides/forecasting.md, guides/pricing.md, guides/tuning.md]
  - Data: [inputs.md, raw-columns.md, text.md, categories.md, streaming.md, dask.md]
  - Training: [defaults.md, training.md, objectives.md, distributions.md, survival.md, modes.md, constraints.md, ranking.md, evaluation.md]
  - Other models: [formula.md, forest.md, importing.md]
  - Using a model: [scoring.md, export.md, monitoring.md, explaining.md, scikit-learn.md]
  - Reference: [api.md, migrating.md, performance.md, file-format.md]
  - Maintaining: [architecture.md, development.md, benchmarking.md]
