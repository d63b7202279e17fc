"""Chatting with an assistant from the admin."""
