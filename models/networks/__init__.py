"""Networks in PyTorch, and their export. The gateway never imports this package."""
