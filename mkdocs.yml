site_name: Ulmus
site_description: Closed-form models for tables and time series.
strict: true
use_directory_urls: false # so that the built manual opens from the disk
exclude_docs: "*.py\n__pycache__/"

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site

nav:
  - index.md
  - Tables:
      - tables.md
      - text-and-categories.md
      - groups.md
      - losses.md
      - constraints-and-targets.md
      - explanations.md
      - serving.md
      - family.md
      - unlabelled.md
      - copulas.md
  - Time series:
      - forecasting.md
      - keys-and-logs.md
      - hierarchies.md
      - events.md
      - anomalies.md
      - retail-example.md
      - deep.md
  - Guides:
      - files.md
      - reports.md
      - workflows.md
      - scale.md
      - comparing.md
      - examples.md
  - Reference:
      - command-line.md
      - api.md
      - methods.md
      - model-file.md
      - limits.md
      - architecture.md
  - Benchmarks:
      - Method: benchmarks.md
      - Tables: benchmarks-tables.md
      - The ELM family: benchmarks-family.md
      - Forecasts: benchmarks-forecasts.md
      - Networks: benchmarks-networks.md
      - Scale: benchmarks-scale.md
      - Commands: benchmarks-commands.md
      - cawi-study.md

# In a strict build each warning is an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: # one entry may explain several arguments
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
