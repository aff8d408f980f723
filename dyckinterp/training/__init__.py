"""Training twins in one process: the loops, the data order and the engines."""
