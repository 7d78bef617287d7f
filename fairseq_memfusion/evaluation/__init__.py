"""Scores for translations. No torch."""
