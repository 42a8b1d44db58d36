"""Chains: steps that are requested, awaited, read and processed, one after another."""
