"""Metrics and profiles of the lazy device."""
