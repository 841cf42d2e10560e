"""Features, boosting and cascades. Knows no microscopy."""
