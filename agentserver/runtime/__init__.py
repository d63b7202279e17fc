"""What an app's own code finds around it: the store, the checkpointer and the cache."""
