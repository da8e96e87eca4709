"""COMAP: a policy and a textual world model that learn from each other.

The method, in the order to read it:

    agent.py       One decision: draft, imagine, reflect, gate. The first two are in `../acting.py`.
    gates.py       Which action is executed, and which next state the policy learns from.
    stages.py      The warm start, reflection initialisation, and `Comap.round`.
    experience.py  A round's episodes, with the real outcome of every draft.
    labels.py      Whether a draft should have been revised, and to what.
    lessons.py     Those steps as examples, for `losses.py`: the paper's two objectives.

Skip every branch on `ablated(...)` at first. `prompts.py`, `returns.py`, `evaluation.py` and
`trained.py` serve the above. What goes past the paper, and is off by default, is in `lookahead.py`
(whose `Searcher` then acts as `Agent` does), `calibration.py`, `probes.py` and `controls.py`.
"""
