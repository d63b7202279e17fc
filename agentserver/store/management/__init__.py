"""The store's management commands."""
