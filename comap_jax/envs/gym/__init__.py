"""Games in the interfaces that others have settled on: Gymnasium, GEM, TextArena, OpenEnv."""
