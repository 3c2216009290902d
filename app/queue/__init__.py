"""The job queue: job requests, the Celery broker, and the local worker's supervisor."""
