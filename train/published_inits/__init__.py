"""`python -m train.published_inits --help` says what this does."""
