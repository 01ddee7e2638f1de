site_name: mcp-asgi
theme:
  name: material
  font: false
markdown_extensions: [pymdownx.superfences]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., integrations]
          options:
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start: [django.md, flask.md, starlette.md]
  - Write: [tools.md, questions.md, views.md, apis.md, forms.md, gateway.md]
  - Protect: [auth.md, oauth.md, security.md]
  - Run: [transports.md, stdio.md, deployment.md, cli.md, testing.md, observability.md]
  - Extend: [extensions.md, adapters.md, principal.md]
  - Understand: [performance.md, architecture.md, reference.md]
