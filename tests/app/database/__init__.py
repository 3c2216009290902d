"""Imports every module that adds tables to the schema."""

import pkgutil
from importlib import import_module

from app import database

for module in pkgutil.iter_modules(database.__path__, "app.database."):
    import_module(module.name)
