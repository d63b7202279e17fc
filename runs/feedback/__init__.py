"""Feedback on runs, sent through pre-signed URLs."""
