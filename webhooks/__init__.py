"""Webhooks: delivering a finished run to its URL, with retries."""
