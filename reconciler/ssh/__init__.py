"""Hosts that are reached through the system's ssh. Imported only when a config has one."""
