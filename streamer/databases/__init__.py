"""One folder per engine, holding its source and its target."""
