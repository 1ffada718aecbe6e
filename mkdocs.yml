site_name: lit_attrib
site_description: See a Lightning model's mistakes, find the data behind them, fix it, and prove the gain.
strict: true
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: "*.py"
hooks: [docs/hooks.py]  # which adds the README, the changelog and the navigation

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^(on_|setup$|teardown$|state_key$|load_state_dict$)"]  # nor Lightning's hooks
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

validation:
  anchors: warn
  omitted_files: warn
