"""Runs a model under edits, for the methods in `circuits` and `programs`.

`edits` says what an edit is, and `runner.Runner` picks the fastest exact way to make it: `in_weights`, `in_graph` or
`in_hooks`, to which `edge_hooks` adds edges. `graph` and `sites` name the parts of a model. `measures` reads the effect
on a string, and `contrast` that on pairs.
"""
