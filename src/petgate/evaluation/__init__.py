"""Scoring a hold-out, and the gate's verdict on it."""
