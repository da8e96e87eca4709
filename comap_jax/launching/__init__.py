"""What the scripts in `launch/` ask about a run before its hosts are paid for."""
