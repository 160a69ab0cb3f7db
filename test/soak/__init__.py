"""A long run of mixed traffic and faults, and the audit that follows it. run.py starts it."""
