"""All code that touches a staged home.

It must run on any machine that holds one, so it uses only the standard library of Python 3.9,
imports nothing else of mj, and takes and returns builtins.
"""
