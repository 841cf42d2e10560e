"""Tools for developing gpupick. They are not part of the installed package."""
