"""Hands picks on: as stacks of particles, or to the other exposure of a defocus pair."""
