"""A game with hidden rules, and a scripted model that knows only what its prompt says.

Each colour of vault opens to a word. The model says it only if its prompt states that rule, and
as a writer it learns a rule only from an episode or a skill that it is shown. Half the training
tasks state their own rule, so that some are won. This shows that information flows, and no more.
"""

import json
import re

from comap_jax.config import resolve
from comap_jax.envs import Environment, Game, Outcome
from comap_jax.inference.requests import Reply
from tests import scripted
from tests.prompted import CHAT

METHODS = "skill_adam", "evolving_brain", "skill_pyramid", "harness_search"
WORDS = {"red": "plum", "blue": "fig"}
RULE = re.compile(r"at the (\w+) vault say (\w+)")
_MARKS = {
    "Write its first lines": "draft",
    "Edit it ": "edit",
    "Revise those": "reflect",
    "Update the log": "log",
    "Write down how": "skill",
    "Find steps that": "atomic",
    "follow one pattern": "abstract",
    "Compose one skill": "compose",
    "as a trap": "trap",
    "what advanced": "plan",
    "game as a whole": "domain",
    "Update your notes": "notes",
    "Merge this": "merge",
    "Say briefly": "think",
}


def rule(colour, word=None):
    return f"at the {colour} vault say {word or WORDS[colour]}"


class Vault(Game):
    def __init__(self, task):
        split, self.colour, number = task.split("/")
        sign = f"A sign reads: {rule(self.colour)}.\n" * (split == "train" and int(number) % 2)
        self.observation = f"{sign}Task: open the {self.colour} vault, {split} number {number}"

    def step(self, action):
        won = action == f"say {WORDS[self.colour]}"
        self.observation = f"It {'opens' if won else 'would open'} to {WORDS[self.colour]}."
        return Outcome(self.observation, float(won), won, won)


class Vaults(Environment):
    name, splits, max_steps, instruction = "vaults", ("train", "tuning", "test"), 1, "Open it."
    has_expert = lists_actions = False

    def tasks(self, split):
        return [f"{split}/{colour}/{number}" for colour in WORDS for number in range(2)]

    def start(self, task):
        return Vault(task)

    def is_rejection(self, observation):
        return False


def kind(text):
    return next((name for mark, name in _MARKS.items() if mark in text), "action")


def model(text):
    """Answers the text of a prompt."""
    stated = dict(RULE.findall(text))
    seen = dict(re.findall(r"Task: open the (\w+) vault(?:.*\n)+?Played: .* to (\w+)\.", text))
    colour = (re.findall(r"open the (\w+) vault, ", text) or [None])[-1]

    def skill(label, colour, *steps):
        head = f"{label}: {colour} {label}\nWhen: you open the {colour} vault\n"
        return head + "".join(f"- {step}\n" for step in steps)

    match kind(text):
        case "draft" | "edit" | "reflect":  # One new rule at a time.
            new = [f"add: {rule(*pair)}" for pair in sorted(seen.items()) if pair[0] not in stated]
            return [*new, "none"][0]
        case "log":
            return "Problem: shut | open | vaults stay shut | give the word"
        case "skill" if seen:
            return skill("Skill", colour, "walk up", rule(colour, seen[colour]))
        case "plan" if seen:
            action = skill("Action", colour, rule(colour, seen[colour]))
            return skill("Plan", colour, "speak") + action
        case "trap" if "(lost)" in text:
            repair = f"Repair: {rule(colour, seen[colour])}"
            return skill("Trap", colour, "Mechanism: it stays shut", "Cause: a wrong word", repair)
        case "atomic" if "- walk up" in text:
            users = (skill("Skill", c, "[[approach]]", rule(c, w)) for c, w in stated.items())
            return "Atomic: approach\nWhen: it is far\n- come close\n" + "".join(users)
        case "abstract" | "domain":
            return f"{kind(text)}: passwords\nWhen: anything is locked\n- find its word"
        case "compose" if colour in stated:
            steps = ["[[approach]]"] * ("Atomic: approach" in text) + [rule(colour, stated[colour])]
            task = re.findall(r"\w+ number \d", text)[-1]  # So that it shows wherever it is kept.
            return skill("Skill", f"composed {colour}", *steps, f"mind {task}")
        case "notes":
            return "Progress: none yet\nNeed: new"
        case "merge":
            return rule(colour, stated[colour]) if colour in stated else "Nothing applies."
        case "action":
            return f"say {stated.get(colour, 'please')}"
    return "none"


def served(body):
    return model("\n".join(message["content"] for message in body["messages"]))


def method(name, settings=None, env=None, **replies):
    """The method on the scripted model. `replies` are by kind: a text, or a function of the prompt.

    `asked` keeps the text of each prompt, and `rows` what was logged of the training batches.
    """

    def answer(request):
        built.asked.append(text := "\n".join(m["content"] for m in CHAT.messages(request.prompt)))
        reply = replies.get(kind(text), model)
        tokens = CHAT.encode(reply(text) if callable(reply) else reply)
        return Reply(tokens, (0.0,) * len(tokens), CHAT.to_user[0], 0.0)

    usual = {"method.name": name, "prompting.examples": 0}
    usual["skills"] = {"embedder": "words", "rounds": 2, "tasks": 4}
    config = resolve(usual, settings or {})
    built = scripted.method(config, scripted.Backend(CHAT, answer), env or Vaults())
    built.asked, built.rows = [], []
    built.harness.log = lambda row: row["phase"] == "experience" and built.rows.append(row)
    return built


def train(built, stages=None):
    """Between stages the memory passes through JSON, as it does on a resume."""
    for stage in stages or built.stages(built.config):
        built.harness.stage = stage
        built.train(stage, {})
        built.memory = json.loads(json.dumps(built.memory, sort_keys=True))
    return built


def evaluate(built):
    record, episodes = built.evaluate({}, "test", built.harness.env.tasks("test"))
    return record | {"success_rate": sum(e.success for e in episodes) / len(episodes)}


def prompts(built, *kinds):
    return [text for text in built.asked if kind(text) in kinds]
