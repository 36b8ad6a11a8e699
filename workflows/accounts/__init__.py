"""Jobs on accounts: signing in, runtimes, models, quota and usage."""
