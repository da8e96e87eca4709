"""Takes a method through its stages, and keeps the workdir up to date."""

import contextlib
import dataclasses
import importlib.metadata
import itertools
import os
import shutil
from collections.abc import Iterator, Sequence

import jax
import tensorboardX
from ml_collections import ConfigDict

from comap_jax.config import resolve
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.episodes import Episode
from comap_jax.data.tasks import fixed_subset
from comap_jax.envs import Environment
from comap_jax.errors import UserError
from comap_jax.inference.requests import Costs
from comap_jax.methods.comap import evaluation
from comap_jax.methods.comap.stages import Comap, stage_names
from comap_jax.methods.comap.trained import TrainedAgent
from comap_jax.modes import assembly, inputs
from comap_jax.training import checkpoints
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record, Workdir

_PACKAGES = "comap_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers"


def train(config: ConfigDict, env: Environment, workdir: Workdir) -> None:
    """Runs every stage that the workdir has not finished."""
    stages, finished = stage_names(config.rounds.count), workdir.finished_stages()
    if finished and finished[-1] == stages[-1]:
        return
    earlier: Workdir | None = None
    if finished:
        earlier, last = workdir, finished[-1]
    elif config.init_from:
        earlier, last = inputs.origin(config)
        if last not in stages:
            raise UserError(f"init_from is at {last}, but rounds.count is {config.rounds.count}.")

    checkpoint = assembly.locate_model(config, earlier)
    demonstrations = assembly.load_demonstrations(config, env)
    built = assembly.assemble(config, env, checkpoint, earlier, demonstrations)
    run, state = _Run(built.method, workdir), built.state
    run.check_prompts()
    if earlier:
        state = checkpoints.restore(earlier.checkpoint(last), state)
        stages = stages[stages.index(last) + 1 :]
    workdir.write_manifest(_manifest(config, built.revision))
    workdir.forget_unfinished()

    if not finished:
        built.tokenizer.save_pretrained(workdir.tokenizer)
        run.begin(state, inherited=last if earlier else None)
    for stage in stages:
        with run.recording(stage):
            run.spend_on("training")
            state = built.method.train(stage, state)
            run.finish(stage, state)


def evaluate(config: ConfigDict, env: Environment, workdir: Workdir) -> None:
    """Evaluates the last finished stage. Earlier records stay: a repeat gets a numbered name."""
    stage = inputs.finished_stage(workdir)
    method, state = _restore(config, env, workdir, stage)
    method.harness.stage = stage
    run = _Run(method, workdir)
    taken = {(record["stage"], record["split"]) for record in run.results["evaluations"]}
    for split in config.eval.splits:
        names = itertools.chain([stage], (f"{stage}.{n}" for n in itertools.count(2)))
        run.evaluate(state, split, next(name for name in names if (name, split) not in taken))
        run.write_results()


def load_agent(
    path: str | os.PathLike[str], stage: str | None, temperature: float | None
) -> TrainedAgent:
    workdir = Workdir(os.fspath(path))
    config = workdir.read_config()
    if temperature is not None:
        config = resolve(config, {"eval.temperature": temperature})
    stage = inputs.finished_stage(workdir, stage)
    method, state = _restore(config, inputs.open_env(config, splits=()), workdir, stage)
    return TrainedAgent(evaluation.evaluation_agent(method), method.harness.engine(state, slots=1))


def _restore(
    config: ConfigDict, env: Environment, workdir: Workdir, stage: str
) -> tuple[Comap, State]:
    built = assembly.assemble(config, env, assembly.locate_model(config, workdir), workdir)
    return built.method, checkpoints.restore(workdir.checkpoint(stage), built.state)


def _manifest(config: ConfigDict, revision: str | None) -> Record:
    return {
        "config": config.to_dict(),
        "model_revision": revision,
        "packages": {name: importlib.metadata.version(name) for name in _PACKAGES},
        "devices": [device.device_kind for device in jax.devices()],
    }


class _Run:
    """A method and its results so far."""

    def __init__(self, method: Comap, workdir: Workdir) -> None:
        self.method, self.harness, self.workdir = method, method.harness, workdir
        self.config = config = method.config
        self.results: Record = workdir.read_results() or {
            "method": config.method.name,
            "env": config.env.name,
            "seed": config.seed,
            "labels": config.rounds.labels,
            "max_steps": self.harness.max_steps,
            "init_from": config.init_from,
            "stages": [],
            "costs": {"training": {}, "evaluation": {}},
            "held_out": [],
            "evaluations": [],
        }
        self.costs = {purpose: Costs(**spent) for purpose, spent in self.results["costs"].items()}

    def check_prompts(self) -> None:
        """Fails now, before anything is written, if a task or an action is too long to be read."""
        env, transcript = self.harness.env, self.method.transcript
        demonstrations = self.harness.demonstrations
        openings = {episode.initial_observation for episode in demonstrations}
        openings |= {
            env.start(t).observation for s in self.config.eval.splits for t in self._tasks(s)
        }
        for opening in openings:
            transcript.start(opening)
        for action in {step.action for episode in demonstrations for step in episode.steps}:
            transcript.say(action)

    def begin(self, state: State, inherited: str | None) -> None:
        """Counts the demonstrations, and records where the run starts from."""
        if self.config.data.demonstrations == "expert":
            self._count(self.harness.demonstrations, self.costs["training"])
        if inherited:
            with self.recording(inherited):
                self.finish(inherited, state)
        else:
            self._hold_out("start", state)

    def spend_on(self, purpose: str) -> None:
        self.harness.costs = self.costs[purpose]

    @contextlib.contextmanager
    def recording(self, stage: str) -> Iterator[None]:
        """Sends a stage's metrics to `metrics.jsonl`, and its curves to TensorBoard too."""
        shutil.rmtree(self.workdir.events(stage), ignore_errors=True)
        with tensorboardX.SummaryWriter(str(self.workdir.events(stage).absolute())) as events:

            def log(row: Record) -> None:
                self.workdir.log({"stage": stage, **row})
                for name in row.keys() - {"phase", "step"}:
                    events.add_scalar(f"{row['phase']}/{name}", row[name], row.get("step", 0))

            self.harness.stage, self.harness.log = stage, log
            yield

    def finish(self, stage: str, state: State) -> None:
        """Saves and evaluates a stage. It counts as finished only with the last write."""
        checkpoints.save(self.workdir.checkpoint(stage), state)
        self._hold_out(stage, state)
        for split in self.config.eval.splits:
            self.evaluate(state, split, stage)
        self.results["stages"].append(stage)
        self.write_results()

    def evaluate(self, state: State, split: str, name: str) -> None:
        self.spend_on("evaluation")
        record, episodes = evaluation.evaluate(self.method, state, split, self._tasks(split))
        self.workdir.write_lines(self.workdir.episodes(name, split), map(Episode.to_json, episodes))
        sampling = {key: self.config.eval[key] for key in ("temperature", "top_p")}
        self.results["evaluations"].append({"stage": name, "split": split, **record, **sampling})

    def write_results(self) -> None:
        costs = {purpose: dataclasses.asdict(spent) for purpose, spent in self.costs.items()}
        self.workdir.write_results({**self.results, "costs": costs})

    def _hold_out(self, stage: str, state: State) -> None:
        env, limit = self.harness.env, self.harness.max_steps
        tasks = fixed_subset(env.tasks("tuning"), self.config.eval.held_out_episodes)
        episodes = [demonstrate(env, task, limit) for task in tasks]
        self._count(episodes, self.costs["evaluation"])
        losses = evaluation.held_out_losses(self.method, state, episodes)
        self.results["held_out"].append({"stage": stage, **losses})

    def _tasks(self, split: str) -> list[str]:
        return fixed_subset(self.harness.env.tasks(split), self.config.eval.max_episodes)

    @staticmethod
    def _count(demonstrations: Sequence[Episode], costs: Costs) -> None:
        steps = [step for episode in demonstrations for step in episode.steps]
        costs.env_steps += len(steps)
        costs.expert_queries += sum(not step.random for step in steps)
