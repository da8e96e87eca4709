"""The engine and the expert for one-room games, shared by ALFWorld and `household`."""
