"""Device drivers: build, allocate, launch and time. Used inside workers only."""
