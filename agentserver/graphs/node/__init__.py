"""Graphs that are written in JavaScript or TypeScript, and run in a Node process."""
