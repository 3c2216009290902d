"""A typed client of the reid service's HTTP API, in a synchronous and an asynchronous form."""

# The service imports the response models, and on Python 3.15 this spares it the import of httpx.
__lazy_modules__ = ["reid_client.client", "reid_client.files"]

from reid_client.client import AsyncClient, Client
from reid_client.errors import ServiceError
from reid_client.files import Fields, File

__all__ = ["AsyncClient", "Client", "Fields", "File", "ServiceError"]
