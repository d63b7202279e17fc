"""Signals through which other apps learn about threads."""

from django.dispatch import Signal

deleting = Signal()
"""Sent with `thread_ids` and `caller`, in the transaction that has locked and will delete them."""
