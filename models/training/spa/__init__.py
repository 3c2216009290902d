"""SPA: style transfer, then progressive self-training. `settings` needs no PyTorch."""
