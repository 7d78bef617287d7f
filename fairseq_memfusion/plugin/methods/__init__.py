"""The prior-knowledge methods. `task.py` adds them to the translation task, which knows of none."""
