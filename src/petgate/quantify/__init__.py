"""Metrics, SUVpeak and PERCIST, as functions of arrays."""
