"""Filaments: learning their window, following their axes, and cutting these into segments."""
