"""Files of particle coordinates: a module for each family of formats, and what they share."""
