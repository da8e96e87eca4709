"""The wording of `household`: short, because small models must read it."""

from comap_jax.envs.facts import REJECTED
from comap_jax.envs.rooms.facts import FactReader
from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.rules import Rules, Wording
from comap_jax.envs.rooms.scene import TaskType

LANGUAGE = Language(
    put=("move", "to"),
    rejection="That does not work.",
    closed=" is shut.",
    sentences={
        TaskType.PLACE: ("bring one {target} to the {place}",),
        TaskType.PLACE_TWO: ("bring two of the {target} to the {place}",),
        TaskType.CLEAN: ("bring one washed {target} to the {place}",),
        TaskType.HEAT: ("bring one warm {target} to the {place}",),
        TaskType.COOL: ("bring one chilled {target} to the {place}",),
        TaskType.LIGHT: ("hold one {target} by the lit {place}",),
    },
    appliances={"clean": "sink", "heat": "oven", "cool": "fridge"},
    facts=FactReader(
        {
            "that does not work": tuple(REJECTED),
            "this room has LIST": ("room has {each}",),
            "you stand at door": ("at the door",),
            "you stand by LIST": ("at {each}",),
            "X holds": ("at {x}",),
            "X holds LIST": ("{each} in {x}",),
            "X holds nothing": ("{x} empty",),
            "X is shut": ("at {x}", "{x} closed"),
            "you shut X": ("{x} closed",),
            "you (?:now )?have LIST": ("holding {each}",),
            "your hands are free": ("holding nothing",),
            "you set down X": ("not holding {x}",),
            "you wash X": ("{x} clean",),
            "you warm X": ("{x} hot",),
            "you chill X": ("{x} cool",),
            "you light X": ("{x} on",),
            "X is (?:[a-z]+ )?washed": ("{x} clean",),
            "X is (?:washed )?warm": ("{x} hot",),
            "X is (?:washed )?chilled": ("{x} cool",),
            "X looks ordinary": ("{x} ordinary",),
        }
    ),
    echoes={
        "go to {}": "You stand by {}.",
        "close {}": "You shut {}.",
        "take {} from {}": "You now have {}.",
        "move {} to {}": "You set down {}.",
        "clean {} with {}": "You wash {}.",
        "heat {} with {}": "You warm {}.",
        "cool {} with {}": "You chill {}.",
        "use {}": "You light {}.",
    },
)

_WORDING = Wording(
    opening="This room has {items}.\nGoal: {task}",
    rejection=LANGUAGE.rejection,
    help=None,
    facing_nothing="You stand at the door.",
    facing="You stand by {receptacles}.",
    surface="The {receptacle} holds {items}.",
    interior="The {receptacle} holds {items}.",
    closed="The {receptacle}" + LANGUAGE.closed,
    carrying="You have {items}.",
    empty_handed="Your hands are free.",
    descriptions=(
        (frozenset({"clean", "hot"}), "The {object} is washed and warm."),
        (frozenset({"clean", "cool"}), "The {object} is washed and chilled."),
        (frozenset({"clean"}), "The {object} is washed."),
        (frozenset({"hot"}), "The {object} is warm."),
        (frozenset({"cool"}), "The {object} is chilled."),
        (frozenset(), "The {object} looks ordinary."),
    ),
    go="{view}",
    open="{view}",
    close="You shut {receptacle}.",
    take="You now have {object}.",
    put="You set down {object}.",
    treat={
        "clean": "You wash {object}.",
        "heat": "You warm {object}.",
        "cool": "You chill {object}.",
    },
    use="You light {object}.",
    slice="You cut {object}.",
    article="",
    separator=", ",
    last_separator=", ",
    nothing="nothing",
)

RULES = Rules(
    _WORDING,
    LANGUAGE.put,
    tools={"slice": (), **{verb: (kind,) for verb, kind in LANGUAGE.appliances.items()}},
)
