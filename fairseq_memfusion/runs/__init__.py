"""Data folders, run folders and recipes, as the scripts see them. No torch."""
