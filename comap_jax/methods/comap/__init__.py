"""COMAP: a policy and a textual world model that learn from each other.

Read `agent.py` (one decision), then `stages.py` (how both models learn), then `losses.py`.
"""
