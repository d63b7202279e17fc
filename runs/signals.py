"""Signals through which other apps learn about runs."""

from django.dispatch import Signal

ended = Signal()
"""Sent in the transaction that ends a run, with `run`, `status` and `summary`.

`status` may also be "rollback" or "deleted". `summary` is the run's final state, if it has one.
"""
