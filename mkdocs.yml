# The manual as a site: `zensical serve` shows it, and `zensical build --strict` writes it to build/site.
site_name: bopkit
site_description: Turn raw 6D object pose captures into BOP datasets, check them, publish them and train on them.
site_dir: build/site
use_directory_urls: false  # so that the pages also open from a folder

# The site starts at the top of the repository, so that one relative link works both here and there.
docs_dir: .
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/CONTRIBUTING.md
  !/LICENSE
  !/docs/
  !/examples/
  !/schemas/
  __*

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/label-and-publish.md
      - docs/tutorials/train-and-score.md
      - docs/tutorials/check-and-repair.md
  - Capture:
      - docs/images.md
      - docs/models.md
      - docs/trajectories.md
      - docs/realsense.md
      - docs/ros.md
  - Special rigs:
      - docs/sweep.md
      - docs/sweep-capture.md
      - docs/ego.md
      - docs/ego-formats.md
      - docs/fisheye.md
  - Label:
      - docs/label.md
      - docs/board.md
      - docs/segment.md
      - docs/annotate.md
  - Convert:
      - docs/convert.md
      - docs/splits.md
      - docs/importing.md
      - docs/writer.md
      - docs/datasets.md
      - docs/cluster.md
  - Check:
      - docs/validate.md
      - docs/fit.md
      - docs/view.md
      - docs/spot-check.md
  - Share:
      - docs/shards.md
      - docs/card.md
      - docs/diff.md
      - docs/publish.md
      - docs/pull.md
  - Train:
      - docs/loading.md
      - docs/training.md
      - docs/reading.md
      - docs/tracking.md
      - docs/export.md
  - Score:
      - docs/eval.md
      - docs/compare.md
  - Reference:
      - docs/conventions.md
      - docs/commands.md
      - docs/api.md
      - schemas/README.md
      - docs/limits.md
      - docs/performance.md
      - CHANGELOG.md
  - Develop:
      - docs/architecture.md
      - CONTRIBUTING.md

theme:
  font: false  # nothing is fetched from another site
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # GitHub's anchors
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - markdown-exec
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }  # related arguments share a line
            docstring_section_style: list
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
