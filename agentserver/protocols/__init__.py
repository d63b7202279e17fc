"""Other protocols that reach the same runs: Invocations, events, MCP, A2A and generative UI."""
