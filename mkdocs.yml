site_name: msda_jax
nav:
  - index.md
  - tutorial.md
  - tutorial-decisions.md
  - tutorial-recordings.md
  - usage.md
  - commands.md
  - data.md
  - raw.md
  - recordings.md
  - methods.md
  - trust.md
  - deployment.md
  - decisions.md
  - configuration.md
  - extending.md
  - privacy.md
  - scaling.md
  - results.md
  - performance.md
  - architecture.md
  - api.md
  - glossary.md
exclude_docs: generate.py
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            # Types stand in the signatures, and a docstring explains only what needs it.
            docstring_options: {warn_missing_types: false}
