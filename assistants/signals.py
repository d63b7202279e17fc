"""Signals that let other apps clean up when an assistant is deleted."""

from django.dispatch import Signal

deleting = Signal()
"""Sent in the transaction that deletes an assistant, with `assistant_id` and `caller`."""

deleting_threads = Signal()
"""Sent before that transaction, if the assistant's threads are to go too.

A receiver asks its auth handlers now, and returns a function to call in the transaction.
"""
