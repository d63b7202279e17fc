"""What runs beside requests in every process: its event loop, its lifespan and Celery's tasks."""
