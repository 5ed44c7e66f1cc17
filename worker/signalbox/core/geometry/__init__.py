"""The learned metric, the coherence prior and the trust region that bounds their steps."""
