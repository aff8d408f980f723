"""Many twins: loading them, their tables, mapping over them, and their stored analyses."""
