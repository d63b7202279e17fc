"""Each thread's replayable event log in Redis Streams."""
