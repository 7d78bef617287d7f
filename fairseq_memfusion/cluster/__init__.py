"""Starts a job's fairseq-train processes, on one node or many, and ends them together."""
