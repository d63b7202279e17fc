"""Graphs that are written in Python, and run in the server's own process."""
