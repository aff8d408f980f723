"""`python -m train.study --help` says what this does."""
