"""Small generated games that need no download."""
