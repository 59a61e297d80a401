# The manual as a site. `.ci/docs` builds it.
site_name: runreel
site_description: Record every run of an agent fleet, and replay any of them exactly.
site_dir: build/site
use_directory_urls: false  # so that it also opens from the disk
strict: true
hooks: [docs/site/hooks.py]
exclude_docs: /site/*.py
watch: [README.md, CONTRIBUTING.md]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # they would come from another host
  icon:
    logo: material/filmstrip
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
      toggle: {icon: material/weather-night, name: Use the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      toggle: {icon: material/weather-sunny, name: Use the light theme}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub does

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - My run does not replay: troubleshooting.md
      - glossary.md
  - Record:
      - recording.md
      - clients.md
      - services.md
      - stores.md
      - surroundings.md
      - redaction.md
      - compatibility.md
      - gateway.md
      - proxy.md
      - exchange.md
  - Find failures:
      - viewer.md
      - searching.md
      - flags.md
      - analysis.md
      - causes.md
      - alerts.md
      - judging.md
      - learning.md
      - recipes.md
  - Replay and fix:
      - replay.md
      - seal.md
      - why.md
      - proving.md
      - regression.md
      - mcp.md
  - Operate:
      - deploying.md
      - aws.md
      - operations.md
      - maintenance.md
      - recovery.md
  - Reference:
      - settings.md
      - api.md
      - tables.md
      - formats.md
      - wire.md
      - guarantees.md
      - benchmarks.md
  - Develop:
      - architecture.md
      - contributing.md
