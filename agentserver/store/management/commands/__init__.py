"""One module for each of the store's commands."""
