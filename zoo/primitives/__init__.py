"""The operations and layers that both the attention layers and the models are built from."""
