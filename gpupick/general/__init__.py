"""The general model: two small networks, trained on simulations, to find particles and junk."""
