"""The default preset: boosted trees over Haar features of several channels."""
