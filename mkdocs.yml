# `make site` builds this. The site has the repository's layout, so the paths below start at its root.
site_name: sar-guard
site_description: Tells an LLM app when its self-hosted model is guessing, and acts on it.
strict: true
use_directory_urls: false  # So that the pages can be read from a folder too. Only the search needs a server.
hooks: [scripts/site/hook.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples, integrations, sar_guard]

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/guides/chat.md
      - docs/guides/rag.md
      - docs/guides/agents.md
      - docs/guides/threshold.md
      - docs/guides/evaluate.md
      - docs/guides/servers.md
      - docs/guides/proxy.md
      - docs/guides/monitor.md
  - Reference:
      - docs/reference/python.md
      - docs/reference/commands.md
      - docs/reference/formats.md
      - docs/reference/behaviour.md
  - How it works: docs/how-it-works.md
  - Measurements: docs/measurements.md
  - Changelog: CHANGELOG.md
  - Contributing: CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra:
  generator: false
extra_css: [scripts/site/site.css]
extra_javascript: [scripts/site/search-flags.js]

plugins:
  - search:
      separator: '[\s,:;!?=()\[\]"`/]+|\.(?!\d)|(?<![\w-])-+'  # So that --max-error and p_correct stay whole.
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_overloads: false
            separate_signature: true
            line_length: 80
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # As a repository browser does.
