# The tools come from the extra `lint`, so that their versions are those of .ci/run.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(h|cpp|cuh|cu)$
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^fastcal/
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: lint-imports --no-cache
        language: system
        files: ^fastcal/
        pass_filenames: false
      - id: api-reference
        name: API reference
        entry: python scripts/api_reference.py
        language: system
        files: ^fastcal/
        pass_filenames: false
