"""ASGI middleware. `app.api.application` defines their order."""
