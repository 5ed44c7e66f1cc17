"""Learning a prior from history: the encoder, the predictors' evidence, their shrinkage and the geometry."""
