"""Scoring labelled regions against a cohort's masks, and the FEPU gate."""
