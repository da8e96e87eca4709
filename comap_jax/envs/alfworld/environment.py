"""The `alfworld` environment: finds the games in a data folder, and starts them."""

import functools
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from comap_jax.envs.alfworld import game_file, official, text
from comap_jax.envs.alfworld.game_file import FILE_NAME, GAMES_FOLDER, GameFile
from comap_jax.envs.base import Environment, Game, Played
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.environment import RoomEnvironment
from comap_jax.envs.rooms.expert import Knowledge
from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.priors import Priors
from comap_jax.envs.rooms.scene import Scene
from comap_jax.envs.starting import Defect
from comap_jax.errors import UserError, unknown

_ENGINES = ("fast", "official")
_TUNING_ONE_IN = 18
_GAMES_FOR_PRIORS = 1000


class Alfworld(RoomEnvironment):
    """ALFWorld's text games. A task id is a folder, such as `valid_unseen/<task>/<trial>`."""

    name = "alfworld"
    max_steps = 40

    def __init__(self, data_dir: str | Path | None = None, engine: str = "fast") -> None:
        if engine not in _ENGINES:
            raise unknown("ALFWorld engine", engine, _ENGINES)
        if engine == "official":
            official.require_package()
        self._fast = engine == "fast"
        self._root = _data_folder(data_dir) / GAMES_FOLDER
        self._games: dict[str, GameFile | None] = {}
        self._broken: dict[str, str] = {}
        self._listings: dict[str, list[str]] = {}
        self._priors = Priors(self._scenes_for_priors)
        self._first = self._first_game()
        self.instruction = self._instruction()

    @property
    def language(self) -> Language:
        return text.language(self._first.put)

    def tasks(self, split: str) -> list[str]:
        """A game whose file is broken is listed, so that it counts as a failure."""
        self._require_split(split)
        return [t for t in self._candidates(split) if self._load(t) or t in self._broken]

    def check(self, split: str) -> None:
        tasks = self.tasks(split)
        if not tasks:
            raise UserError(f"{self._root} holds no games for the split {split!r}.")
        if self._broken.keys() >= set(tasks):
            raise UserError(self._broken[tasks[0]])
        for task in tasks:
            if (game := self._load(task)) and game.put != self.language.put:
                raise UserError(
                    f"{self._path(task)} does not take {self.language.put_command('X', 'Y')!r} as "
                    "other games in its data folder do. Use one release of the games."
                )

    def start(self, task: str) -> Game:
        game = self._game(task)
        knowledge = Knowledge(text.language(game.put), self._priors)
        if game.rules is None:
            return official.OfficialGame(self._path(task), knowledge)
        return RoomGame(game.scene, game.rules, knowledge)

    def type_of_task(self, task: str) -> str | None:
        game = self._load(task)
        return game.scene.goal.type.value if game else None

    def progress(self, episode: Played) -> float:
        """It is the reward, in a game whose rules only the official engine can interpret."""
        self._game(episode.task_id)
        try:
            return super().progress(episode)
        except UserError:
            return Environment.progress(self, episode)

    def room_game(self, task: str) -> RoomGame:
        game = self._game(task)
        ruled = game if game.rules else game_file.load(self._path(task), with_rules=True)
        assert ruled and ruled.rules
        return RoomGame(game.scene, ruled.rules, Knowledge(text.language(game.put), self._priors))

    def _path(self, task: str) -> Path:
        return self._root / task / FILE_NAME

    def _load(self, task: str) -> GameFile | None:
        if task not in self._games:
            try:
                self._games[task] = game_file.load(self._path(task), with_rules=self._fast)
            except UserError as error:
                self._broken[task], self._games[task] = str(error), None
        return self._games[task]

    def _game(self, task: str) -> GameFile:
        if task not in self._games and not os.path.isfile(self._path(task)):
            raise UserError(
                f"Unknown ALFWorld task {task!r}: there is no {self._path(task)}. "
                "A task id has the form <split>/<task>/<trial>."
            )
        game = self._load(task)
        if task in self._broken:
            raise Defect(self._broken[task])
        if game is None:
            raise UserError(f"Cannot play {self._path(task)}: it is not marked solvable.")
        return game

    def _candidates(self, split: str) -> list[str]:
        """Lists the games of a split without reading them, so with any unsolvable ones."""
        if split not in ("train", "tuning"):
            return self._listing(split)
        wanted = split == "tuning"
        return [
            task for task in self._listing("train") if (_folder(task) in self._held_out) == wanted
        ]

    def _listing(self, folder: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = sorted(self._scan(folder))
        return self._listings[folder]

    def _scan(self, folder: str) -> Iterator[str]:
        for path in (self._root / folder).glob(f"*/*/{FILE_NAME}"):
            task = "/".join(path.parts[-4:-1])
            if "movable" not in task and "Sliced" not in task:  # The benchmark leaves these out.
                yield task

    @functools.cached_property
    def _held_out(self) -> set[str]:
        return _tuning_folders(map(_folder, self._listing("train")))

    def _first_game(self) -> GameFile:
        """Returns the game whose grammar stands for the data folder's."""
        for folder in ("valid_unseen", "valid_seen", "train"):
            if game := next(filter(None, map(self._load, self._listing(folder))), None):
                return game
        empty = f"{self._root} holds no games: expected <split>/<task>/<trial>/{FILE_NAME}."
        raise UserError(next(iter(self._broken.values()), empty))

    def _instruction(self) -> str:
        has_help = self.language.put == ("move", "to")  # Both came with the new grammar.
        return self.language.instruction(("slice O with O", *(["help"] if has_help else [])))

    def _scenes_for_priors(self) -> Iterator[Scene]:
        """Reads an even sample of the training games, so that the expert's first answer is soon."""
        tasks = self._candidates("train")
        sample = tasks[:: max(1, len(tasks) // _GAMES_FOR_PRIORS)]
        return (game.scene for game in map(self._load, sample) if game)


def _data_folder(data_dir: str | Path | None) -> Path:
    data_dir = data_dir or os.environ.get("ALFWORLD_DATA")
    if not data_dir:
        from comap_jax.envs.alfworld import download  # Its HTTP stack is slow to import.

        return download.cached_games()
    folder = Path(data_dir).expanduser().absolute()
    if not folder.is_dir():
        raise UserError(f"The ALFWorld data folder {folder} does not exist.")
    if not (folder / GAMES_FOLDER).is_dir():
        raise UserError(f"{folder} is not an ALFWorld data folder: it holds no {GAMES_FOLDER}.")
    return folder


def _folder(task: str) -> str:
    """Returns the part of a task id that all the trials of one task share."""
    return task.split("/")[1]


def _tuning_folders(folders: Iterable[str]) -> set[str]:
    """Chooses by name alone, except that a small data folder still gives up one task of several."""
    buckets = {folder: zlib.crc32(folder.encode()) % _TUNING_ONE_IN for folder in folders}
    chosen = {folder for folder, bucket in buckets.items() if bucket == 0}
    if len(buckets) > 1 and len(chosen) in (0, len(buckets)):
        return {min(buckets)}
    return chosen
