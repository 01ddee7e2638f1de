"""`expose`: the app's existing views as tools."""
