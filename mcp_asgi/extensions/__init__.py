"""The extensions that come with the package. Each is loaded when an item first asks for it."""
