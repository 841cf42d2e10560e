"""Features, boosting and cascades. Nothing here is specific to microscopy."""
