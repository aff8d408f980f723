"""Twins as hooked torch models, and running them. No other package imports TransformerLens."""
