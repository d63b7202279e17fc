"""The server's management commands, and what they share."""
