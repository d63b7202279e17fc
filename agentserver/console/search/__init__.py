"""The search box of the admin's lists, and the index of words behind it."""
