"""Keeps the copies of each login in step, so that a login only ever moves forward."""
