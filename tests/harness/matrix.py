"""Which combinations run by default, and which only in `make test-all`."""

import pytest


def extra(*values, **options):
    """A parameter whose rule the default run checks already, on another host or server."""
    return pytest.param(*values, marks=pytest.mark.extra, **options)


def mainly(values, *chosen):
    """All the values as parameters, of which the default run takes the chosen ones."""
    assert set(chosen) <= set(values)
    return [value if value in chosen else extra(value) for value in values]
