"""Hub architectures built from `zoo.layers`. `registry.py` maps each `model_type` to its family."""
