"""Simulates micrographs, and trains the general model on them."""
