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
  - Networks: [detectors.md, point-transformers.md, deploy.md, scans.md, recordings.md, surveys.md, onnx.md, int8.md, network-format.md, demo.md, drop-ins.md]
  - Ops and layers:
      - convolution.md
      - layers.md
      - graphs.md
      - language-models.md
      - attention.md
      - row-sparse.md
      - dense.md
      - adding-an-op.md
  - Python: [python.md, pytorch.md, api.md]
  - Runtime: [runtime.md, kernels.md, libraries.md, gpu.md]
  - Inside: [performance.md, testing.md, architecture.md, cuda-kernels.md, emulator.md]
