"""Particle picking in cryo-EM micrographs."""
