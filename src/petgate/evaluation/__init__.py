"""Scoring a hold-out, and the gate's verdict on it.

A new task is a package here. It needs `task.py`, whose `TASK` gives its scoring, rules and figures; its part
of the report, `templates/<task>.html`; an entry in `models.model.SIGNATURES`; and a policy.
"""
