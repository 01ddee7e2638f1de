"""The Django admin as tools.

A user may do and learn through them only what they can in the admin. So the tools call the admin's
own views, and read the context of each page in place of its HTML.
"""
