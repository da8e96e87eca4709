"""Every config key: its default, its meaning and the values that it takes.

The defaults are the paper's, where the paper has one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

DTYPES = ("float32", "bfloat16")
PRESETS = {
    "scratch-micro": dict(width=32, mlp_width=64, layers=2, heads=2, kv_heads=1, head_width=16),
    "scratch-tiny": dict(width=64, mlp_width=128, layers=4, heads=4, kv_heads=4, head_width=16),
    "scratch-small": dict(width=96, mlp_width=192, layers=4, heads=3, kv_heads=3, head_width=32),
    "scratch-matcher": dict(width=96, mlp_width=192, layers=4, heads=3, kv_heads=3, head_width=32),
    "scratch-copier": dict(width=64, mlp_width=128, layers=3, heads=2, kv_heads=2, head_width=64),
}

METHODS = {
    "comap": "comap.stages:Comap",
    "react": "prompting.react:React",
    "imagine_and_act": "prompting.imagine_and_act:ImagineAndAct",
    "reflexion": "prompting.reflexion:Reflexion",
    "rap": "prompting.rap:Rap",
    "itp_i": "prompting.itp_i:ItpI",
    "proplay": "prompting.proplay.stream:ProPlay",
    "sft": "sft:Sft",
    "iwm": "iwm:Iwm",
    "wkm": "wkm:Wkm",
    "itp_r": "itp_r:ItpR",
    "grpo": "reinforcing.grpo:Grpo",
    "gigpo": "reinforcing.grpo:Gigpo",
    "role_agent": "reinforcing.role_agent:RoleAgent",
    "eto": "preferring.eto:Eto",
    "failure_agent": "preferring.failure_agent:FailureAgent",
}
"""Where in `comap_jax.methods` each one is."""
PROMPTING = tuple(name for name, place in METHODS.items() if place.startswith("prompting."))
"""The methods whose policy stays frozen."""
REFINING = {"grpo": "rl", "gigpo": "rl", "role_agent": "rl", "eto": "dpo", "failure_agent": "dpo"}
"""The methods that improve an imitating policy in rounds, and the section that counts those."""
READERS = {
    "prompting": PROMPTING,
    **dict.fromkeys(("lookahead", "calibration"), ("comap",)),
    **{section: [m for m in REFINING if REFINING[m] == section] for section in REFINING.values()},
    **{name: [name] for name in METHODS},
}
"""The sections that only some methods read."""
ABLATIONS = (
    "no_reflection",
    "no_future_state",
    "no_reflection_init",
    "frozen_world_model",
    "no_distillation",
    "distillation_control",
    "no_action_gate",
    "always_imagined",
    "always_real",
)


class Kind(NamedTuple):
    """A type, and which of its values are allowed."""

    type: type
    words: str
    allows: Callable[[Any], bool] = lambda _: True


def one_of(*names: str) -> Kind:
    return Kind(str, " or ".join(names), names.__contains__)


FLAG = Kind(bool, "true or false")
TEXT = Kind(str, "text", bool)
NAMES = Kind(
    tuple,
    "one or more different names",
    lambda v: all(isinstance(x, str) for x in v) and 0 < len(v) == len(set(v)),
)
SEED = Kind(int, "a whole number from 0 to 2147483647", lambda v: 0 <= v < 2**31)
COUNT = Kind(int, "a whole number, 0 or more", lambda v: v >= 0)
SIZE = Kind(int, "a whole number, 1 or more", lambda v: v >= 1)
WEIGHT = Kind(float, "a number, 0 or more", lambda v: 0 <= v < math.inf)
RATE = Kind(float, "a number above 0", lambda v: 0 < v < math.inf)
SHARE = Kind(float, "a number from 0 to 1", lambda v: 0 <= v <= 1)
SOME = Kind(float, "a number above 0, up to 1", lambda v: 0 < v <= 1)
NOT_ALL = Kind(float, "a number from 0 to below 1", lambda v: 0 <= v < 1)


class Key(NamedTuple):
    """A key whose default is None may be None. A `runtime` key may change when a run resumes."""

    default: Any
    kind: Kind
    meaning: str
    runtime: bool = False


def _fit(phase: str) -> dict[str, Key]:
    return {
        f"{phase}.epochs": Key(3, SIZE, "Passes over the phase's data"),
        f"{phase}.batch_size": Key(16, SIZE, "Decision steps per update"),
        f"{phase}.learning_rate": Key(2e-5, RATE, "Peak learning rate"),
    }


# fmt: off
KEYS = {
    "seed": Key(0, SEED, "Decides every random choice of a run"),
    "init_from": Key(None, TEXT, "Another run's `checkpoints/<stage>` folder, to go on from"),

    "env.name": Key("household", TEXT, "`household`, `alfworld`, `scienceworld`, `webshop`, `toolbench`, `agentgym`, or your own `module:factory`"),
    "env.code_dir": Key(None, TEXT, "The folder of your own environment's module; else the current one", True),
    "env.data_dir": Key(None, TEXT, "The benchmark's files; for ALFWorld, else `$ALFWORLD_DATA` or a download", True),
    "env.engine": Key(None, TEXT, "ALFWorld's engine: `fast`, or `official`", True),
    "env.max_steps": Key(None, SIZE, "Step limit; else the benchmark's usual one"),
    "env.scheme": Key(None, TEXT, "Whose splits and protocol: ScienceWorld, WebShop, AgentGym"),
    "env.task_types": Key(None, NAMES, "ScienceWorld's tasks, or `short`; else all"),
    "env.goals": Key(None, TEXT, "WebShop's goals: `synthetic` or `human`"),
    "env.seed": Key(None, SEED, "Of `household`'s rooms and WebShop's prices; else 0"),
    "env.game": Key(None, TEXT, "What an AgentGym server plays: `alfworld`, `scienceworld` or `webshop`"),
    "env.url": Key(None, TEXT, "An AgentGym server, or StableToolBench's virtual server", True),
    "env.workers": Key(None, SIZE, "Simulators, or requests to a server, at work at once", True),
    "env.timeout": Key(None, RATE, "Seconds after which a simulator, a server or a game of your own is given up", True),
    "env.cache_dir": Key(None, TEXT, "StableToolBench's folder of recorded replies", True),
    "env.simulator_url": Key(None, TEXT, "An OpenAI-compatible server that stands in for its tools", True),
    "env.simulator_model": Key(None, TEXT, "That server's model"),
    "env.simulator_options": Key(None, TEXT, "A JSON object of further fields for its requests, as `model.options`"),
    "env.judge_url": Key(None, TEXT, "An OpenAI-compatible server that judges its answers", True),
    "env.judge_model": Key(None, TEXT, "That server's model", True),
    "env.judge_options": Key(None, TEXT, "A JSON object of further fields for its requests, as `model.options`", True),
    "env.options": Key(None, TEXT, "A JSON object of further arguments for the environment"),

    "model.name": Key("Qwen/Qwen3-4B", TEXT, "Hub id, folder, or a `scratch-` preset"),
    "model.revision": Key(None, TEXT, "Hub branch, tag or commit"),
    "model.dtype": Key("bfloat16", one_of(*DTYPES), "Of activations and frozen weights"),
    "model.lora_rank": Key(8, COUNT, "0 trains every weight"),
    "model.lora_alpha": Key(16.0, RATE, "Adapters are scaled by alpha / rank"),
    "model.lora_dropout": Key(0.05, NOT_ALL, "On the adapters' inputs"),
    "model.url": Key(None, TEXT, "An OpenAI-compatible server of `model.name`, for the prompting methods", True),
    "model.options": Key(None, TEXT, "A JSON object of further fields for its requests; a null leaves a field out"),
    "model.concurrency": Key(8, SIZE, "Requests that each host has open to it at once", True),
    "model.timeout": Key(120.0, RATE, "Seconds that one try of a request may take in all", True),
    "model.retries": Key(5, COUNT, "Further tries of a request that failed", True),

    "data.demonstrations": Key("expert", TEXT, "`expert`, a dataset's folder, or a file of episodes"),
    "data.episodes": Key(3119, SIZE, "Demonstrations that the expert plays"),
    "data.min_reward": Key(None, Kind(float, "a number", math.isfinite), "Reward from which a lost episode in a file is imitated"),
    "data.unlisted": Key(False, FLAG, "Also train on a file's tasks that are in no split"),
    "data.noise": Key(0.0, NOT_ALL, "Share of random actions in them, which are not imitated"),

    "prompt.context_length": Key(2048, SIZE, "Most tokens that one decision step reads and writes"),
    "prompt.thoughts": Key(False, FLAG, "Ask for a thought before each action"),
    "prompt.condense": Key(False, FLAG, "Drop the filler from observations"),
    "prompt.cut": Key(False, FLAG, "Cut tasks and demonstrated actions that are too long, in place of refusing them", True),
    "prompt.max_action_tokens": Key(64, SIZE, "Most tokens of a draft, thought included"),
    "prompt.max_observation_tokens": Key(192, SIZE, "Most tokens of a real or imagined state"),
    "prompt.max_reflection_tokens": Key(128, SIZE, "Most tokens of a reflection"),

    "method.name": Key("comap", one_of(*METHODS), "The method"),
    "method.ablations": Key(None, NAMES, "Parts of COMAP to leave out"),
    "method.tau_p": Key(0.5, SHARE, "A revision needs `p` above this"),
    "method.tau_q": Key(0.6, SHARE, "A revision needs `q` above this"),
    "method.tau_wm": Key(0.6, SHARE, "Delta-F1 at which the policy trains on the imagined state"),
    "method.alpha": Key(1.0, WEIGHT, "Weight of the reflection loss"),
    "method.beta": Key(0.01, WEIGHT, "Weight of the refinement head's BCE"),
    "method.eta": Key(0.5, WEIGHT, "Weight of self-distillation"),
    "method.mu": Key(0.99, SHARE, "The teacher's EMA decay, per update"),
    "method.divergence": Key("forward_kl", one_of("forward_kl", "reverse_kl", "jensen_shannon"), "From teacher to student"),
    "method.distill_prefix": Key("student", one_of("student", "real"), "Whose next state the divergence is taken along"),
    "method.distill_share": Key(1.0, SHARE, "Share of transitions that are distilled"),
    "method.hint_share": Key(0.1, SHARE, "Share of transitions also learned in teacher mode"),
    "method.hint_weight": Key(0.1, WEIGHT, "Weight of that teacher-mode loss"),
    "method.state_tail_weight": Key(1.0, WEIGHT, "Weight of a state's tokens after its first"),
    "method.reflection_thoughts": Key(False, FLAG, "Reflection targets keep their thought"),

    "lookahead.candidates": Key(0, COUNT, "Further actions sampled for a doubted draft, each checked by imagining it"),
    "lookahead.temperature": Key(1.0, RATE, "Of those, and of the rounds' alternatives and probes"),
    "lookahead.depth": Key(1, SIZE, "Imagined steps over which the candidates are compared"),
    "lookahead.sure": Key(None, SHARE, "Probability from which a new draft is executed without lookahead; else none is"),

    "calibration.tasks": Key(0, COUNT, "`tuning` tasks on which a last stage chooses `tau_p` and `tau_q`; 0 keeps them fixed"),
    "calibration.harm": Key(2.0, Kind(float, "a number, 1 or more", lambda v: 1 <= v < math.inf), "What a task that lookahead loses costs, when one that it saves earns 1"),

    "prompting.examples": Key(2, COUNT, "Worked examples before each task"),
    "prompting.pool": Key(48, SIZE, "Demonstrations that they are chosen from"),
    "prompting.example_tokens": Key(1024, SIZE, "Most tokens of one example"),
    "prompting.world_model": Key(None, one_of("trained", "prompted"), "Who imagines; else `trained`, but `prompted` on a server"),

    "reflexion.trials": Key(12, SIZE, "Most trials of a task"),
    "reflexion.notes": Key(3, SIZE, "Latest notes that a trial is shown"),
    "reflexion.note_tokens": Key(256, SIZE, "Most tokens of a note"),
    "reflexion.repeats": Key(3, SIZE, "Repeats of an action, with the same reply, that end a trial"),

    "rap.simulations": Key(32, SIZE, "Paths searched before each step"),
    "rap.depth": Key(6, SIZE, "Imagined steps in a path"),
    "rap.actions": Key(8, SIZE, "Different actions wanted at a node"),
    "rap.samples": Key(32, SIZE, "Most samples drawn to find them"),
    "rap.temperature": Key(0.8, WEIGHT, "Of actions and states in the search"),
    "rap.top_p": Key(0.95, SOME, "Of actions and states in the search"),
    "rap.exploration": Key(1.4, WEIGHT, "The constant of UCT"),
    "rap.discount": Key(1.0, SOME, "Per imagined step"),
    "rap.likelihood_weight": Key(0.2, WEIGHT, "Reward for an action's mean log-probability"),
    "rap.judge_weight": Key(0.6, WEIGHT, "Reward for the probability that the policy calls a step useful"),
    "rap.overlap_weight": Key(0.2, WEIGHT, "Reward for the share of the goal's words in the imagined state"),
    "rap.votes": Key(3, SIZE, "On a server: sampled answers that stand for that probability"),

    "itp_i.max_horizon": Key(5, SIZE, "Most steps of a forecast"),
    "itp_i.forecast_tokens": Key(256, SIZE, "Most tokens of a forecast"),
    "itp_i.reply_tokens": Key(256, SIZE, "Most tokens of the reflection and the action after it"),

    "proplay.graph": Key(True, FLAG, "Induce procedures; else plans come from the task and the failures alone"),
    "proplay.transitions": Key(True, FLAG, "Record which procedure follows which"),
    "proplay.reliability": Key(True, FLAG, "Rate each transition for the task; else only its uses are shown"),
    "proplay.batch": Key(1, SIZE, "Tasks that are played between updates of the memory"),
    "proplay.embedder": Key("Xenova/all-MiniLM-L6-v2", TEXT, "Hub id or folder of a sentence model in ONNX, or `words`"),
    "proplay.failure_similarity": Key(0.75, SHARE, "Cosine of two tasks from which a failure is recalled"),
    "proplay.merge_similarity": Key(0.75, SHARE, "Cosine of two names from which a procedure replaces a known one"),
    "proplay.plan_similarity": Key(0.5, SHARE, "Cosine of two names from which a plan's step counts as a known procedure"),
    "proplay.library_tokens": Key(2048, SIZE, "Most tokens of procedures in a prompt"),
    "proplay.edge_tokens": Key(512, SIZE, "Most tokens of transitions in a prompt"),
    "proplay.failure_tokens": Key(1024, COUNT, "Most tokens of recalled failures in a prompt"),
    "proplay.success_tokens": Key(2048, COUNT, "Most tokens of earlier episodes in an induction"),
    "proplay.summary_tokens": Key(384, SIZE, "Most tokens of one episode's summary"),
    "proplay.plan_tokens": Key(1024, SIZE, "Most tokens of a plan, with the reasons before it"),
    "proplay.induction_tokens": Key(3072, SIZE, "Most tokens of a revised library"),

    "returns.continuation": Key("expert", one_of("expert", "policy"), "Who plays on after an action, to value it"),
    "returns.discount": Key(0.95, SOME, "Per step"),

    "warm_start.joint": Key(False, FLAG, "One network learns both roles first, and is then copied"),
    "warm_start.state_weight": Key(1.0, WEIGHT, "Weight of the world model's loss while it does"),
    "warm_start.rollouts": Key(1000, COUNT, "Episodes of the new policy, for the world model"),
    "warm_start.probes": Key(0, COUNT, "COMAP: made-up actions tried in forks at each step, anew in each epoch, for the world model"),
    **_fit("warm_start.policy"),
    **_fit("warm_start.world_model"),

    "reflection_init.episodes": Key(1000, SIZE, "Expert episodes in which drafts are labelled"),
    "reflection_init.demonstrations": Key(0, COUNT, "Demonstrations imitated beside them"),
    "reflection_init.replay": Key(False, FLAG, "Follow the demonstrations, in place of asking the expert"),
    **_fit("reflection_init.policy"),

    "rounds.count": Key(3, COUNT, "Rounds of co-evolution"),
    "rounds.episodes": Key(3119, SIZE, "Episodes played in each"),
    "rounds.demonstrations": Key(3119, COUNT, "Demonstrations imitated in each"),
    "rounds.rehearsals": Key(0, COUNT, "Demonstrations whose transitions the world model learns again in each"),
    "rounds.labels": Key("hindsight", one_of("hindsight", "success", "expert"), "What says that a draft should be revised"),
    "rounds.judge": Key("rule", one_of("rule", "policy"), "Who compares two outcomes in hindsight"),
    "rounds.alternatives": Key(2, COUNT, "Extra samples tried in place of a fruitless draft"),
    "rounds.probes": Key(0, COUNT, "Samples tried in forks at each step, for the world model to learn from"),
    "rounds.patience": Key(None, SIZE, "Steps in a row with nothing new that end an episode; else none do"),
    **_fit("rounds.policy"),
    **_fit("rounds.world_model"),

    "iwm.branches": Key(8, SIZE, "Actions other than the expert's that are tried in each of its states"),
    "iwm.epochs": Key(2, SIZE, "Passes over their outcomes; imitation follows `warm_start.policy`"),
    "iwm.batch_size": Key(16, SIZE, "Outcomes per update"),
    "iwm.learning_rate": Key(1e-5, RATE, "Peak learning rate"),

    "wkm.writer": Key("model", one_of("model", "rule"), "Who writes the knowledge: the pretrained `model`, or a `rule`"),
    "wkm.gamma": Key(None, SHARE, "The agent's share in choosing a verb; else 0.4 in ALFWorld and `household`, 0.7 in ScienceWorld, and 0.5"),
    "wkm.neighbours": Key(3000, SIZE, "Summaries retrieved at each step"),
    "wkm.max_verbs": Key(32, SIZE, "Most verbs that are weighed against the draft's"),
    "wkm.max_advice_tokens": Key(128, SIZE, "Most tokens of task knowledge"),
    "wkm.max_summary_tokens": Key(128, SIZE, "Most tokens of state knowledge"),
    "wkm.epochs": Key(3, SIZE, "Passes over the data, for the agent and for the knowledge model"),
    "wkm.batch_size": Key(16, SIZE, "Decision steps per update"),
    "wkm.learning_rate": Key(1e-4, RATE, "Peak learning rate"),

    "itp_r.max_horizon": Key(5, Kind(int, "a whole number from 1 to 9", lambda v: 1 <= v <= 9), "Most steps that are imagined"),
    "itp_r.horizon_cost": Key(0.2, WEIGHT, "Of each imagined step, in labels and in rewards"),
    "itp_r.horizon_weight": Key(0.5, WEIGHT, "Weight of the horizon's cross-entropy in the warm-up"),
    **_fit("itp_r.warm_up"),
    "itp_r.iterations": Key(32, SIZE, "Times that the actor-critic plays and then learns"),
    "itp_r.episodes": Key(32, SIZE, "Episodes played in each"),
    "itp_r.discount": Key(0.99, SOME, "Per step"),
    "itp_r.step_cost": Key(0.01, WEIGHT, "Taken from every reward"),
    "itp_r.invalid_cost": Key(0.1, WEIGHT, "An invalid action earns minus this, in place of the game's reward"),
    "itp_r.success_bonus": Key(0.01, WEIGHT, "Added to the winning step's reward"),
    "itp_r.entropy_weight": Key(0.01, WEIGHT, "Weight of the horizon's entropy"),
    "itp_r.online.epochs": Key(1, SIZE, "Passes over an iteration's episodes"),
    "itp_r.online.batch_size": Key(16, SIZE, "Decision steps per update"),
    "itp_r.online.learning_rate": Key(5e-6, RATE, "Peak learning rate"),

    "rl.rounds": Key(5, SIZE, "Stages of `grpo`, `gigpo` and `role_agent`; each is saved and evaluated"),
    "rl.iterations": Key(30, SIZE, "Times that the policy plays and then learns, in each"),
    "rl.tasks": Key(16, SIZE, "Tasks in an iteration"),
    "rl.group": Key(8, Kind(int, "a whole number, 2 or more", lambda v: v >= 2), "Rollouts of each"),
    "rl.temperature": Key(0.9, RATE, "Of the policy in those"),
    "rl.discount": Key(0.95, SOME, "Per step"),
    "rl.episode_weight": Key(1.0, WEIGHT, "Weight of the episode's advantage beside the step's"),
    "rl.same_state": Key(1.0, SOME, "Similarity from which two observations are one state"),
    "rl.invalid_cost": Key(0.0, WEIGHT, "Taken from the advantage of a step that the game rejects"),
    "rl.skip_ties": Key(False, FLAG, "Leave out episodes with no advantage, which only the KL would act on"),
    "rl.clip_low": Key(0.2, SOME, "The ratio is clipped at 1 minus this"),
    "rl.clip_high": Key(0.28, RATE, "And at 1 plus this"),
    "rl.kl_weight": Key(0.001, WEIGHT, "Weight of the divergence from the warm start"),
    "rl.epochs": Key(1, SIZE, "Passes over an iteration's episodes"),
    "rl.batch_size": Key(256, SIZE, "Decision steps per update"),
    "rl.learning_rate": Key(1e-6, RATE, "Peak learning rate"),

    "role_agent.horizon": Key(None, COUNT, "Observations predicted after each action; 0 turns that off; else 5% of the step limit"),
    "role_agent.analysis": Key("model", one_of("model", "rule", "off"), "Who analyses failures: the `model`, a `rule`, or `off`"),
    "role_agent.analysis_tokens": Key(256, SIZE, "Most tokens of an analysis"),
    "role_agent.memory": Key(512, SIZE, "Latest failures that are kept"),
    "role_agent.candidates": Key(8, SIZE, "Stored failures that the model chooses among"),
    "role_agent.retrieved": Key(3, COUNT, "Most tasks retrieved for a failure"),
    "role_agent.revisits": Key(0.25, SHARE, "Share of an iteration's tasks that are drawn by priority"),
    "role_agent.decay": Key(0.8, SHARE, "Of priorities, per iteration"),

    "dpo.rounds": Key(3, SIZE, "Stages of `eto` and `failure_agent`; each renews the reference"),
    "dpo.tasks": Key(3119, SIZE, "Demonstrated tasks played in each, at most"),
    "dpo.samples": Key(1, SIZE, "Rollouts of a task by each agent"),
    "dpo.beta": Key(0.1, RATE, "In the first round"),
    "dpo.later_beta": Key(0.5, RATE, "In later rounds"),
    "dpo.later_rate": Key(0.5, RATE, "Their share of the learning rate"),
    "dpo.epochs": Key(3, SIZE, "Passes over a round's pairs"),
    "dpo.batch_size": Key(32, SIZE, "Pairs of episodes, or imitated demonstrations, per update"),
    "dpo.learning_rate": Key(1e-6, RATE, "Peak learning rate of the first round"),

    "eto.imitation_weight": Key(0.0, WEIGHT, "Weight of imitating the round's demonstrations, which ETO does not"),

    "failure_agent.imitation_weight": Key(1.0, WEIGHT, "Weight of imitating the round's demonstrations"),
    "failure_agent.failure_weight": Key(0.5, WEIGHT, "Weight of a pair of two failures, for the target"),

    "optimizer.name": Key("adamw", one_of("adamw", "muon"), "For the projections; embeddings and vectors always use AdamW"),
    "optimizer.adam_ratio": Key(0.3, RATE, "With `muon`: AdamW's share of the learning rate"),
    "optimizer.schedule": Key("cosine", one_of("cosine", "trapezoid"), "After warm-up; a trapezoid holds, then falls over the last 40%"),
    "optimizer.warmup_ratio": Key(0.03, NOT_ALL, "Share of a phase over which the rate rises"),
    "optimizer.weight_decay": Key(0.0, WEIGHT, "Decoupled, on matrices"),
    "optimizer.clip_norm": Key(1.0, RATE, "Largest global gradient norm"),

    "train.row_length": Key(4096, SIZE, "Tokens in a row of trees; at least the context length", True),
    "train.rows": Key(1, SIZE, "Rows in a microbatch, rounded up to a multiple of the devices", True),
    "train.fill_rows": Key(False, FLAG, "Round each batch up to full microbatches; the two keys above then define the run"),
    "train.row_step": Key(None, SIZE, "Cut a microbatch's padding to a multiple of this; each pair of student and teacher lengths is compiled", True),
    "train.attention": Key("blockwise", one_of("blockwise", "pallas"), "Plain JAX, or the TPU's or GPU's kernel, which has not run on hardware", True),
    "train.block": Key(256, SIZE, "Tokens in a block of attention; divides the row length", True),
    "train.loss_chunk": Key(128, SIZE, "Targets per row whose logits are held at once; divides it too", True),
    "train.remat": Key(True, FLAG, "Recompute each layer for its gradient, to save memory", True),

    "mesh.data": Key(None, SIZE, "Devices that split rows, each with a copy of the weights", True),
    "mesh.fsdp": Key(None, SIZE, "Devices that split rows and weights", True),
    "mesh.tensor": Key(None, SIZE, "Devices that split heads and weights; divides the key heads", True),
    "mesh.scan_layers": Key(None, FLAG, "Compile one layer and loop over it; else on for all but CPUs", True),
    "mesh.heartbeat_seconds": Key(100, SIZE, "How long a host may be silent before the others give it up", True),
    "mesh.cpu_devices": Key(1, SIZE, "Devices that a CPU is split into; small models train faster with one per core", True),

    "checkpoint.seconds": Key(300.0, WEIGHT, "Time between checkpoints while a role trains", True),
    "checkpoint.episodes": Key(None, SIZE, "Episodes that a host plays between saves; else 8 for each slot", True),

    "rollout.temperature": Key(0.7, WEIGHT, "Of the policy in training episodes"),
    "rollout.top_p": Key(0.9, SOME, "Of the policy in training episodes"),
    "rollout.slots": Key(32, SIZE, "Episodes in play at once", True),
    "rollout.rows": Key(16, SIZE, "Rows in a decoding or prefill batch", True),
    "rollout.chunk": Key(64, SIZE, "Tokens in a prefill row", True),
    "rollout.guesses": Key(3, COUNT, "Tokens copied from the context and checked in each pass of decoding", True),

    "eval.splits": Key(("valid_seen", "valid_unseen"), NAMES, "The splits that a run reports on", True),
    "eval.stages": Key("last", one_of("every", "last"), "Which stages play those splits", True),
    "eval.watch": Key(True, FLAG, "Play `tuning` after each stage, if there are several", True),
    "eval.max_episodes": Key(None, SIZE, "Tasks per split; else all", True),
    "eval.temperature": Key(0.7, WEIGHT, "Of the policy in evaluation", True),
    "eval.top_p": Key(0.9, SOME, "Of the policy in evaluation", True),
    "eval.max_revisions": Key(200, COUNT, "Revisions per split that are valued, for URR, HRR and BRP", True),
    "eval.controls": Key(False, FLAG, "COMAP's last stage also plays with other steps' predictions, and with other lookaheads", True),
    "eval.held_out_episodes": Key(64, SIZE, "Expert episodes on `tuning` that give the held-out losses", True),
}
# fmt: on
