site_name: dagmm
site_description: Hidden Markov models and their variants, written as formulas and compiled.

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warnings: false }

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Worked studies:
      - Animal movement: studies/movement.md
      - Economic regimes: studies/regimes.md
      - Disease progression: studies/disease.md
      - The paper, checked: paper.md
      - Criteria compared: criteria.md
  - How-to:
      - Come from elsewhere:
          - hmmlearn: hmmlearn.md
          - statsmodels, R and pomegranate: translations.md
          - HTK: htk.md
      - Declare a model:
          - Your own variants: variants.md
          - Regression: regression.md
          - Continuous time: continuous-time.md
          - State-space models: state-space.md
          - Random effects: random-effects.md
          - Rules and large models: structure.md
          - Composed models: composition.md
      - Fit and query:
          - Learning: learning.md
          - Inference: inference.md
          - Learning the graph: search.md
          - Approximations: approximations.md
          - Dask: dask.md
      - Report:
          - Summaries and intervals: reporting.md
          - Bayesian posteriors: posterior.md
          - Pictures: pictures.md
      - Rewrite and prove:
          - Rewrites: rewrites.md
          - Equivalence: equivalence.md
          - Unrolled networks: networks.md
      - Tag and classify:
          - Estimators: estimators.md
          - PyTorch: torch.md
  - Reference:
      - Formulas: formulas.md
      - Families: families.md
      - Data: data.md
      - Model gallery: gallery.md
      - The command: command.md
      - Files: files.md
      - API: api.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Inside:
          - The compiler: compiler.md
          - A kernel, line by line: kernel.md
          - Glossary: glossary.md
          - Contributing: contributing.md
