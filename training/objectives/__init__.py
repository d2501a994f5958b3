"""Training objectives. Each maps a model and a batch to named loss terms."""
