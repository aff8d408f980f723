"""What a twin is: its config and name, its weights, its file and its run folder. It needs NumPy alone."""
