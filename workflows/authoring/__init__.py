"""Jobs for writing and reviewing a config."""
