"""Tell where a site has put its own code in place of the admin's, which we cannot see into."""

from typing import Any

from django.forms import fields_for_model

# With one of these, a field may be on one row's page and not on another's.
_ROW_HOOKS = (
    "has_view_permission",
    "has_view_or_change_permission",
    "get_object",
    "get_fieldsets",
    "get_fields",
    "get_exclude",
    "get_form",
    "change_view",
    "changeform_view",
    "_changeform_view",
    "render_change_form",
)
_FORM_HOOKS = ("__init__", "get_initial_for_field")
_STOCK_VIEW = "ModelAdmin.get_urls.<locals>.wrap.<locals>.wrapper"


def overrides(target: Any, *names: str) -> bool:
    """Whether code other than Django's defines one of these methods of an object or class."""
    owners = target.__mro__ if isinstance(target, type) else (target, *type(target).__mro__)
    for name in names:
        owner = next(each for each in owners if name in vars(each))
        # A decorator copies the function's module, and `site.register` makes classes in Django's.
        modules = (owner.__module__, getattr(vars(owner)[name], "__module__", ""))
        if not all(module.startswith("django.") for module in modules):
            return True
    return False


def is_stock(view: Any, method: Any) -> bool:
    """Whether a URL's view is this method of the admin, with nothing of the site's around it."""
    code = getattr(view, "__code__", None)
    return code is not None and code.co_qualname == _STOCK_VIEW and view.__wrapped__ == method


def may_vary_by_row(admin: Any) -> bool:
    return overrides(admin, *_ROW_HOOKS) or overrides(admin.form, *_FORM_HOOKS)


def may_leave_the_page(admin: Any, name: str) -> bool:
    """With no declared fields, one that the form lacks is shown only while it is read-only."""
    if admin.fieldsets or admin.fields or not overrides(admin, "get_readonly_fields"):
        return False
    meta = getattr(admin.form, "_meta", None)
    excluded = [*(admin.exclude or ()), *(getattr(meta, "exclude", None) or ())]
    return name not in fields_for_model(admin.model, getattr(meta, "fields", None), excluded)
