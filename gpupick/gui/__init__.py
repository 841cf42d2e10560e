"""The GUI, in which users see and correct picks, and its server."""
