"""Corpus readers, segmentation and subwords. No torch."""
