"""Particle picking for cryo-EM with a boosted cascade of Haar features."""
