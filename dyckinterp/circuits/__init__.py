"""Where in a network a rule lives: caching, ablation, patching, attribution, probes."""
