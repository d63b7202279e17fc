"""Generative UI: the project's React components, bundled and served to pages."""
