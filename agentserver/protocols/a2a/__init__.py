"""Assistants as A2A agents. A context is a thread; a task is a run and those that resume it."""
