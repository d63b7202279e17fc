"""`python -m agentserver`, which is the same as the `agentserver` command."""

from agentserver.cli import main

main()
