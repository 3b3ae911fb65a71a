# The versions are those that the Makefile and requirements-dev.txt pin: run `make format` first.
repos:
  - repo: local
    hooks:
      - id: clang-format
        name: clang-format
        entry: clang-format-22 -i
        language: system
        files: \.(h|cc|cu|cuh)$
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
