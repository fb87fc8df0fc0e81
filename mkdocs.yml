site_name: monai_neurotx
site_description: Transformers for brain MRI and fMRI, as a MONAI extension
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            filters: ["!^_"]
            docstring_options:
              warnings: false  # arguments that belong together share one line
nav:
  - Getting started: index.md
  - Your data:
      - Prepare your cohort: cohort.md
      - Preprocess and inspect T1w scans: preprocessing.md
      - Study resting-state fMRI: fmri.md
      - Combine scans and tables: multimodal.md
      - Why was my study refused or changed?: checks.md
  - Your study:
      - Run a study: study.md
      - Estimate brain age: brain_age.md
      - Find where a brain differs: local.md
      - Deal with age, sex, motion and site: confounding.md
      - See what a model uses: maps.md
      - Read the report, and write the paper: report.md
      - How scores, intervals and p-values are made: statistics.md
  - Your model:
      - Choose a model: models.md
      - Train, fine-tune and change a network: training.md
      - Apply a model elsewhere, and share it: sites.md
      - Work from Python: python.md
      - Label scans with MONAI Label: monai_label.md
      - Speed, memory and clusters: speed.md
  - Reference:
      - Results: results.md
      - Settings: settings.md
      - Output files: outputs.md
      - API reference: api.md
      - Architecture: architecture.md
