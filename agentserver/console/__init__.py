"""The admin: what staff see, audit and do."""
