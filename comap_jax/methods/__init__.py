"""One folder for each method: its step, its prompts, its losses and its stages."""
