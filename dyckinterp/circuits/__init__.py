"""Where in a network a rule lives: ablation, localization, patching, circuit search, subspaces and probes."""
