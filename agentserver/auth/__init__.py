"""Who is calling, and what they may do: the app's handlers, and built-in API keys."""
