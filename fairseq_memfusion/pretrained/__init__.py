"""Vectors from a pretrained Hugging Face BERT. transformers is imported only when one is used."""
