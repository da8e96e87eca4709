"""ALFWorld: the real game files, played in process or by the official engine."""
