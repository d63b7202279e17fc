"""The Node process that runs a project's JavaScript, and the calls that the server makes to it.

`src` holds the other side. Nothing here starts a process until the first call.
"""
