"""The networks, in plain PyTorch, and the presets that name them."""
