"""One module for each `agentserver` command."""
