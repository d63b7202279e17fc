"""The error that embedded services raise."""


class EmbeddedError(Exception):
    """An embedded service cannot start. The message is meant for the person at the terminal."""
