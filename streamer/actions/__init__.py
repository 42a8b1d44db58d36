"""Programs and URLs: the runner that actions and chains share, and the target that hands it events."""
