"""Render the app's templates. Starlette keeps no record of them, so the app has to."""

from starlette.requests import Request

from mcp_asgi import ConfigurationError


def render(request: Request, name: str) -> str:
    templates = getattr(getattr(request.scope.get("app"), "state", None), "templates", None)
    if not hasattr(templates, "TemplateResponse"):
        raise ConfigurationError(
            f"To render {name!r}, set app.state.templates = Jinja2Templates(directory=...)."
        )
    # Only a response runs the context processors.
    return bytes(templates.TemplateResponse(request, name).body).decode()  # type: ignore[union-attr]
