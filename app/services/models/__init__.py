"""Model operations: access control, activation, export, import and withdrawal."""
