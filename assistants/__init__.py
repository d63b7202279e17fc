"""Assistants: named, versioned configurations of a graph."""
