#!/usr/bin/env python
from agentserver.cli import main

if __name__ == "__main__":
    main()
