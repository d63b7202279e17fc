from django.dispatch import Signal

deleting = Signal()
"""Sent in the deleting transaction, with `assistant_id`, `delete_threads` and `caller`."""
