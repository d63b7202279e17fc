"""Exporting and erasing all that the server holds for one user. See docs/privacy.md."""
