"""Long-term memory: JSON documents under a namespace and a key, shared by all threads."""
