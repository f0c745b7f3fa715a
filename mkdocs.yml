# `make docs` builds this. tools/docs_site.py adds the README, the API reference and linked sources.
site_name: stepstream
site_description: A superstep streaming engine for agent and LLM workflows
use_directory_urls: false # so that the pages can be read straight from the folder

nav:
  - Home: index.md
  - tutorial.md
  - Graphs:
      - graphs.md
      - state.md
      - types.md
      - streaming.md
      - checkpoints.md
      - interrupts.md
      - memory.md
      - migrations.md
      - caching.md
      - hosts.md
      - examples.md
      - from-langgraph.md
      - langgraph.md
      - langgraph-server.md
      - langgraph-json.md
  - Models and agents:
      - models.md
      - providers.md
      - messages.md
      - agents.md
      - budgets.md
  - Serving:
      - server.md
      - runs.md
      - schedules.md
      - ui.md
      - inspector.md
      - deployment.md
      - queues.md
      - tracing.md
      - cli.md
  - Stores:
      - storage.md
      - encryption.md
      - postgres.md
      - replication.md
  - Workflows:
      - workflows.md
      - workflow-agents.md
      - workflow-run.md
  - Extending:
      - architecture.md
      - extending.md
      - store-extensions.md
      - type-plugins.md
  - Project:
      - contributing.md
      - benchmarks.md
      - changelog.md

# With --strict, each of these fails the build.
validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false # the reader's own fonts, so that no page calls on a font service
  features: [content.code.copy, navigation.footer, navigation.top, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

hooks: [tools/docs_site.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, stepstream]

plugins:
  - search
  - autorefs:
      resolve_closest: true # a few names are exported by two modules
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
            docstring_style: google
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
