"""The audit log: its entries, the batched writer, and queries."""
