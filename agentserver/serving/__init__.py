"""What turns the apps into processes: the HTTP front, Daphne and Celery."""
