"""The `discs` preset: key points, disc features and a cascade of AdaBoost nodes."""
