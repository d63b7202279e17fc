"""Signals through which other apps learn about the store."""

from django.dispatch import Signal

run_writing = Signal()
"""Sent in the transaction in which a run's code writes items. A receiver may refuse by raising."""
