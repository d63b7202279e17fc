"""The tool registry: reviewed definitions of tools. It never stores or runs code."""
