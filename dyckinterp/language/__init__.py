"""Tasks and their strings: tokens, rules, labels, datasets, minimal pairs and users' files. It needs no torch."""
