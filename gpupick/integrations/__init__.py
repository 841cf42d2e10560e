"""gpupick as a job of other programs. Each module needs that program's own library."""
