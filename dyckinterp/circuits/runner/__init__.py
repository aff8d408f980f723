"""The one intervention runner: a model's logits on some strings, under any edits.

`edits` says what an edit is, and `run.Runner` picks the fastest exact way to make it: `in_weights`, `in_graph` or
`in_hooks`.
"""
