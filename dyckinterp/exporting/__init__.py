"""Writes twins as Hugging Face folders, which open without this package."""
