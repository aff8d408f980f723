"""A module for each section of the page. Its `section(run)` gives None if the run has nothing for it."""
