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
  - Start: [tutorial-django.md, tutorial-flask.md, tutorial-fastapi.md]
  - Frameworks: [django.md, flask.md, starlette.md]
  - Write: [tools.md, questions.md, tasks.md, apps.md, skills.md]
  - Reuse: [views.md, apis.md, forms.md, admin.md, search.md, gateway.md]
  - Protect: [auth.md, login.md, pages.md, oauth.md, security.md]
  - Run: [transports.md, stdio.md, deployment.md, store.md, observability.md]
  - Debug: [testing.md, cli.md, troubleshooting.md]
  - Extend: [extensions.md, adapters.md, principal.md]
  - Understand: [performance.md, architecture.md, reference.md]
