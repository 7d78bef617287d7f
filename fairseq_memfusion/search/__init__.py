"""Translation: the beam search, what runs its steps, and the portable model."""
