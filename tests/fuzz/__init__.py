"""Fuzz targets, one file for each area. `__main__` runs them.

A target takes bytes, and raises if a property is broken. Its examples are where the fuzzer starts,
and the test suite runs them too. Add to them each input that has shown a fault.
"""

AREAS = ["protocol", "login", "arguments", "expose", "skills", "config", "admin"]
