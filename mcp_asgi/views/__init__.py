"""Existing views as tools. An adapter describes its views and sends sub-requests. This maps."""
