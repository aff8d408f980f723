"""Finds the heads, or an LSTM's units, behind each rule. `localize` is in `heads`."""
