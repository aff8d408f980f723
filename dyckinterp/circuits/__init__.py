"""Where in a network a rule lives: ablation, localization, patching, circuit search, subspaces and probes.

Here and in `programs`, hooks on a `model` take effect, unless a function says that it refuses them. `data` is Splits,
whose two test sets are used, or else strings or a Dataset. Its default is the twin's own data.
"""
