"""What the tasks share at inference: loading, pipelines, predictors and results."""
