"""What is about the published papers: their claims, head types and predictors, and the authors' checkpoints."""
