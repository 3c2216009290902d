"""Business logic, one module per domain. Services own their transactions."""
