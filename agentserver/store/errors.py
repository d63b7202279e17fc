"""The store's exceptions."""


class InvalidOperation(ValueError):
    """A filter, a TTL or a page that the store cannot honour."""


class EmbeddingFailed(Exception):
    """The app's embedding function raised, or gave something other than its vectors."""
