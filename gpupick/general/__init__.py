"""The general model: two small networks, trained on simulations, that know particles and junk."""
