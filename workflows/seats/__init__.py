"""Seats: who fills each, the children that sit in them, and review."""
