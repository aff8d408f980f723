"""Many twins: loading them, their tables, mapping over them, and their stored analyses."""

import lazy_loader

# `Population` was released as `dyckinterp.population.Population`. Importing it here at once would import pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"population": ["Population"]})
