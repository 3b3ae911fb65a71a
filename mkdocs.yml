site_name: Skerry
site_dir: build/site
strict: true
hooks: [scripts/site_hooks.py]
theme:
  name: readthedocs
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: source/**
nav:
  - index.md
  - Tutorials: [tutorial-detector.md, tutorial-survey.md, tutorial-training.md, demo.md]
  - Tasks:
      - detectors.md
      - point-transformers.md
      - deploy.md
      - int8.md
      - onnx.md
      - scans.md
      - recordings.md
      - surveys.md
      - drop-ins.md
      - graphs.md
      - language-models.md
      - row-sparse.md
      - gpu.md
      - adding-an-op.md
  - Reference:
      - glossary.md
      - api.md
      - python.md
      - pytorch.md
      - convolution.md
      - layers.md
      - attention.md
      - dense.md
      - runtime.md
      - kernels.md
      - libraries.md
      - network-format.md
      - performance.md
  - How it works: [architecture.md, cuda-kernels.md, emulator.md, testing.md]
