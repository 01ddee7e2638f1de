"""The pages that people see when they open a mount in a browser."""
