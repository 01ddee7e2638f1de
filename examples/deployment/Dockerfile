# Build from the repository's root, as compose.yaml does.
FROM python:3.15-slim

COPY pyproject.toml README.md LICENSE /src/
COPY mcp_asgi /src/mcp_asgi
COPY integrations /src/integrations
RUN pip install --no-cache-dir "/src[redis]" "uvicorn[standard]"

WORKDIR /app
COPY examples/deployment/app.py .
USER nobody
CMD ["uvicorn", "app:app", "--host", "0.0.0.0", "--port", "8000"]
