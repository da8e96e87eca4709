"""The questions and passages of a user, or of generated worlds."""

import abc
import hashlib
import re
from pathlib import Path

import msgspec

from comap_jax.envs import files
from comap_jax.envs.base import Environment
from comap_jax.envs.facts import REJECTED, sentences
from comap_jax.envs.options import whole_number
from comap_jax.envs.search_qa import world
from comap_jax.envs.search_qa.game import ANSWERED, INVALID, Question, QuestionGame, parse, spell
from comap_jax.envs.search_qa.retrieval import Index, Passage, Server, terms
from comap_jax.envs.tuning import with_tuning
from comap_jax.errors import UserError

_GENERATED = {"train": 20_000, "tuning": 500, "test": 1000}
_MAX_TOPK = 100
_CORPUS = "corpus.jsonl"
_LAYOUT = (
    'env.data_dir must hold a file such as test.jsonl for each split, with lines like {"question": '
    f'"...", "golden_answers": ["..."]}}, and {_CORPUS} unless env.url names a retrieval server.'
)
_MARKUP = re.compile(r"</?information>|Doc \d+: (?:\(Title: [^\n)]*\) )?")


def load(
    data_dir: str | Path | None = None,
    url: str | None = None,
    topk: int = 3,
    seed: int = 0,
    workers: int = 8,
    timeout: float = 120.0,
) -> Environment:
    """Returns the user's questions, or generated ones if there is no `data_dir`.

    Args:
        data_dir: A file of questions for each split, and `corpus.jsonl`.
        url: A `/retrieve` server, in place of that corpus.
        topk: Passages that a search returns. With 0, search is switched off.
        seed: Decides the generated worlds.
        workers: Requests that are open at once.
        timeout: Seconds that one try of a request may take.
    """
    topk = whole_number("topk", topk, 0, _MAX_TOPK)
    if not data_dir:
        if url:
            raise UserError(f"env.url needs questions to go with it. {_LAYOUT}")
        return Generated(topk, whole_number("seed", seed))
    return FromFiles(topk, Path(data_dir).expanduser(), url, workers, timeout)


class SearchQa(Environment):
    """A task id is a split's file and a place in it, such as `test/17`."""

    name = "search_qa"
    max_steps = 4
    success_means = "the answer matched a gold answer exactly"
    instruction = (
        "Answer the question. To read passages about something, send <search> a query </search>. "
        "Once you know, send <answer> a few words </answer>, with no explanation."
    )

    def __init__(self, topk: int, splits: dict[str, list[str]]) -> None:
        self._topk, self._splits, self.splits = topk, splits, tuple(splits)
        self._known = {task for tasks in splits.values() for task in tasks}

    @abc.abstractmethod
    def _setting(self, task: str) -> tuple[Question, Index | Server]: ...

    def tasks(self, split: str) -> list[str]:
        self._require_split(split)
        return list(self._splits[split])

    def start(self, task: str) -> QuestionGame:
        if task not in self._known:
            raise UserError(f"Unknown search_qa task {task!r}. An id looks like 'test/17'.")
        (question, corpus), topk = self._setting(task), self._topk
        return QuestionGame(question, lambda query: corpus.search(query, topk) if topk else [])

    def is_rejection(self, observation: str) -> bool:
        return observation == INVALID

    def command(self, action: str) -> str:
        """Bare text is an answer, since the reader of replies takes `<answer>` tags off."""
        action = " ".join(action.split())
        if parsed := parse(action):
            return spell(*parsed)
        is_bare = action and not re.search(r"[<>]|^search\b", action, re.IGNORECASE)
        return spell("answer", action) if is_bare else action

    def facts(self, observation: str) -> frozenset[str]:
        """Each sentence of a passage is one, whatever the passage's rank."""
        if observation.startswith("Question: "):
            return frozenset()
        return REJECTED if self.is_rejection(observation) else sentences(_bare(observation))

    def echo(self, observation: str, action: str) -> str:
        verb, text = parse(action) or ("", action)
        return ANSWERED if verb == "answer" else text


class Generated(SearchQa):
    """Each split has worlds of its own."""

    pieces = r" [A-Z][a-z]{4}\b(?<=n)"
    stock_pieces = tuple(f" {name}" for name in world.NAMES)

    def __init__(self, topk: int, seed: int) -> None:
        super().__init__(topk, {s: [f"{s}/{i}" for i in range(n)] for s, n in _GENERATED.items()})
        self._seed, self.has_expert = seed, bool(topk)

    def condense(self, observation: str) -> str:
        """Its passages name their subjects, so they can do without titles."""
        return " " + " ".join(_bare(observation).split()) if "Doc " in observation else observation

    def type_of_task(self, task: str) -> str:
        return ("1 hop", "2 hops")[len(self._setting(task)[0].hops) - 1]

    def fingerprint(self) -> str:
        return _digest(world.generate(f"{self._seed}/test/0").questions)

    def _setting(self, task: str) -> tuple[Question, Index]:
        split, number = task.split("/")
        which, place = divmod(int(number), world.QUESTIONS)
        corpus, questions = world.generate(f"{self._seed}/{split}/{which}")
        return questions[place], corpus


class _Line(msgspec.Struct):
    question: str
    golden_answers: list[str] | str = []
    answers: list[str] | str = []
    answer: list[str] | str = []

    def __post_init__(self) -> None:
        given = self.golden_answers or self.answers or self.answer
        self.answers = [given] if isinstance(given, str) else given
        if not (self.question.strip() and any(map(str.strip, self.answers))):
            raise ValueError("It needs a `question` and `golden_answers`")


class FromFiles(SearchQa):
    """With no `train.jsonl`, `train` and `tuning` are empty."""

    has_expert = lists_actions = False

    def __init__(
        self, topk: int, folder: Path, url: str | None, workers: int, timeout: float
    ) -> None:
        names = {path.name.partition(".jsonl")[0] for path in folder.glob("[!.]*.jsonl*")}
        paths = {
            name: path for name in sorted(names) if (path := files.find(folder, f"{name}.jsonl"))
        }
        corpus = paths.pop(_CORPUS.removesuffix(".jsonl"), None)
        self._questions, splits = dict[str, Question](), {}
        for split, path in paths.items():
            lines = enumerate(files.read_lines(path, _Line))
            found = {f"{split}/{n}": Question(x.question, x.answers) for n, x in lines}
            self._questions |= found
            splits[split] = list(found)
        if "train" in splits:
            splits["train"] = self._unseen_training_tasks(splits)
        passages = files.read_lines(corpus, Passage) if corpus and not url else []
        if not (self._questions and (url or passages)):
            raise UserError(f"{folder} lacks questions or passages. {_LAYOUT}")
        empty: dict[str, list[str]] = {"train": [], "tuning": []}
        super().__init__(topk, with_tuning(splits) if "train" in splits else empty | splits)
        self._corpus = Server(url, timeout) if url else Index(passages)
        self.workers = workers if url else 0
        self._fingerprint = _digest([self._questions, passages])

    def check(self, split: str) -> None:
        for task in self.tasks(split)[:1]:
            self._corpus.search(self._questions[task].text, 1)

    def fingerprint(self) -> str:
        return self._fingerprint

    def close(self) -> None:
        if isinstance(self._corpus, Server):
            self._corpus.close()

    def _setting(self, task: str) -> tuple[Question, Index | Server]:
        return self._questions[task], self._corpus

    def _unseen_training_tasks(self, splits: dict[str, list[str]]) -> list[str]:
        """Keeps no question of another split, and each once, since `tuning` is drawn here."""
        texts = {task: tuple(terms(question.text)) for task, question in self._questions.items()}
        held = {texts[task] for split in splits.keys() - {"train"} for task in splits[split]}
        first: dict[tuple[str, ...], str] = {}
        for task in splits["train"]:
            first.setdefault(texts[task], task)
        unseen = [task for text, task in first.items() if text not in held]
        if len(unseen) < (1 if "tuning" in splits else 2):
            raise UserError("train.jsonl has too few different questions that no other split has.")
        return unseen


def _bare(observation: str) -> str:
    return _MARKUP.sub("", observation)


def _digest(contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
