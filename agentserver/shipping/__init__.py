"""`agentserver dockerfile`: the files from which a project's image is built.

Nothing here loads Django or imports the project's code.
"""
