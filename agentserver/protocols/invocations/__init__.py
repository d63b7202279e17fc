"""The Invocations protocol: a session is a thread, and an invocation is a run."""
