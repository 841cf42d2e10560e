"""Exports picks: as particle stacks, or to the other exposure of a defocus pair."""
