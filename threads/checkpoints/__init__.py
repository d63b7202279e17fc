"""Where graph state is kept. Other apps import `api` alone."""
