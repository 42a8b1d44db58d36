"""Real servers for the tests and benchmarks: on loopback, on free ports, in folders that are thrown away."""
