import dataclasses
import math
import random
import re

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.packing import Packer
from comap_jax.envs import Outcome
from comap_jax.methods.itp_r.agent import Move, Plan, Rollout
from comap_jax.methods.itp_r.losses import ActorCriticLoss, WarmUpLoss, td_errors
from comap_jax.training.steps import Forward
from tests import tiny, trained
from tests.trained import WON, chat, says, taught

MOVES = {"right": 1, "left": -1, "wait": 0}


def cell(text):
    return int(re.findall(r"cell (-?\d)", text)[-1])


def foresight(text):
    """The horizon and the imagined state that a prompt shows."""
    k, state = re.search(r"seeing (\d) steps from now:\n(.*)\Z", text).groups()
    return int(k), state


def world(text):
    """A world model that is always right."""
    return says(f"cell {cell(text) + MOVES.get(re.search('[a-z]*$', text)[0], 0)}")


def plan(k, state=""):
    return Plan(k, chat().encode(state))


def model(act, horizon=lambda cell: 0, value=lambda cell: 0.0):
    """`act(horizon, foresight)` gives the action. The heads read the agent's cell."""

    def reply(role, text, request):
        if role == "world_model":
            return world(text)
        if text.endswith("one digit."):
            digit, head = chat().decode(request.forced), scipy.special.expit(value(cell(text)))
            return says(digit, -1 if int(digit) == horizon(cell(text)) else -99, head)
        return says(act(*foresight(text)))

    return reply


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        # From cell 0, the goal is seen 3 steps ahead: -1.5 - 3 * 0.2 loses to -2. From cell 1,
        # -1.5 - 2 * 0.2 wins. From cell 2, every horizon but 0 shows it, and 1 is the cheapest.
        (0.2, [plan(0), plan(2, "cell 3"), plan(1, "cell 3")]),
        (0.1, [plan(3, "cell 3"), plan(2, "cell 3"), plan(1, "cell 3")]),
        (0.6, [plan(0)] * 3),
    ],
)
def test_the_label_is_the_horizon_that_pays_for_itself(cost, expected):
    def scorer(role, text, request):
        if role == "world_model":
            return world(text)
        assert chat().decode(request.forced) == "right away"
        return says("right away", -1.5 if foresight(text)[1] == "cell 3" else -2.0)

    def as_right(role, text, request):
        return scorer(role, text.replace("right away", "right"), request)

    steps = tuple(dataclasses.replace(step, action="right away") for step in WON.steps)
    shown = dataclasses.replace(WON, task_id="not a task", steps=steps)
    settings = {"itp_r.max_horizon": 5, "itp_r.horizon_cost": cost}
    method = trained.method("itp_r", as_right, [shown], **settings)
    method.harness.env.start = None  # Labelling needs no game.
    params = method.train("warm_up", {"policy": ["sft"], "world_model": ["frozen"]})
    assert params == {"policy": ["sft", "policy"], "world_model": ["frozen"]}

    (data,) = method.harness.backend.fits[0].data
    assert [horizon.target for _, horizon in data] == [(k,) for k, _ in expected]
    prompts = [read for term, read, _ in taught([data]) if term == "imitation"]
    assert [plan(*foresight(prompt)) for prompt in prompts] == expected


def test_a_random_step_is_imagined_through_but_gets_no_label():
    def scorer(role, text, request):
        return world(text) if role == "world_model" else says("right", -9 * ("-1" not in text[-2:]))

    steps = Step("wait", "cell 0"), Step("left", "cell -1", random=True), Step("right", "cell 0")
    method = trained.method("itp_r", scorer)
    labels = trained.run(method, method.planner().label(Episode("", 0, 0, "cell 0", steps)))
    assert labels == [plan(2, "cell -1"), plan(0)]


def test_it_imagines_as_far_as_its_head_says_and_acts_on_the_last_state():
    def act(k, state):
        return "wait" if state == "cell 3" else "right"

    method = trained.method("itp_r", model(act, {0: 1, 1: 0, 2: 1}.get), **{"env.max_steps": 3})
    _, (episode,) = method.evaluate({}, "tuning", ["tuning/0"])
    assert [(s.info["horizon"], s.info.get("foresight"), s.action) for s in episode.steps] == [
        (1, "cell 1", "right"),
        (0, None, "right"),
        (1, "cell 3", "wait"),
    ]
    assert Episode.from_json(episode.to_json()).steps[0].info["horizon"] == 1

    decision, _ = trained.run(method, method.planner().plan(method.prompts.start("cell 0"), 2))
    assert (decision.draft.action, chat().decode(decision.imagined)) == ("right", "cell 1")
    assert decision.info == {"horizon": 2, "foresight": "cell 2"}


def test_delta_f1_counts_only_states_whose_action_was_executed():
    steps = (
        Step("right", "cell 1. Dark.", draft="right", imagined="cell 1", info={"horizon": 2}),
        Step("wait", "cell 1", draft="right", imagined="cell 2", info={"horizon": 1}),
        Step("right", "cell 2", info={"horizon": 0}),
    )
    record = trained.method("itp_r").episode_metrics([dataclasses.replace(WON, steps=steps)])
    assert record["delta_f1"] == pytest.approx(2 * 1 / 3)
    assert (record["delta_f1_steps"], record["echo_delta_f1"], record["mean_horizon"]) == (
        1,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("max_steps", "rewards", "deltas"),
    [
        # Values are 0.1, 0.4 and 0.7 in cells 0 to 2, and horizons 2, 0 and 1.
        (8, [-0.51, -0.41, -0.01, 0.8], [-0.511, -0.114, 0.283, 0.1]),
        (2, [-0.51, -0.41], [-0.511, -0.114]),  # The step limit ends nothing: V(cell 1) counts.
    ],
)
def test_rewards_and_td_errors_by_hand(max_steps, rewards, deltas):
    actions = iter(["jump"])

    def act(k, state):
        return next(actions, "right") if k else "right"

    heads = {0: 2, 1: 0, 2: 1}.get, {0: 0.1, 1: 0.4, 2: 0.7}.get
    method = trained.method("itp_r", model(act, *heads))
    planner = method.planner()
    rollout = trained.run(method, planner.explore("cell 0", max_steps, random.Random(0)))
    assert [move.reward for move in rollout.moves] == pytest.approx(rewards)
    assert td_errors(rollout, 0.99) == pytest.approx(deltas)


@pytest.mark.parametrize(("truncated", "value"), [(True, 0.4), (False, 0.0)])
def test_a_truncated_game_is_bootstrapped_and_a_lost_one_is_not(truncated, value):
    heads = {0: 0, 1: 0}.get, {0: 0.1, 1: 0.4}.get
    method = trained.method("itp_r", model(lambda *_: "right", *heads))
    game = method.harness.env.start("train/0")
    game.step = lambda action: Outcome("cell 1", 0.0, True, False, truncated)
    method.harness.env.start = lambda task: game
    rollout = trained.run(method, method.planner().explore("cell 0", 5, random.Random(0)))
    assert (len(rollout.moves), rollout.last_value) == (1, pytest.approx(value))


def test_horizons_are_sampled_from_the_head():
    def reply(role, text, request):
        if not text.endswith("one digit."):
            return says("" if role == "world_model" else "wait")
        return says("0", math.log([0.02, 0.06, 0.12][int(chat().decode(request.forced))]))

    method = trained.method("itp_r", reply)
    program = method.planner().explore("cell 0", 300, random.Random(0))
    counts = np.bincount([move.plan.horizon for move in trained.run(method, program).moves])
    assert scipy.stats.chisquare(counts, [30, 90, 180]).pvalue > 0.01


def test_each_iteration_plays_new_training_tasks_with_the_latest_policy():
    started, rows = [], []
    settings = {"itp_r.iterations": 3, "itp_r.episodes": 2}
    method = trained.method("itp_r", model(lambda *_: "right"), **settings)
    h, start = method.harness, method.harness.env.start
    h.env.start, h.log = lambda task: started.append(task) or start(task), rows.append
    method.train("actor_critic", {"policy": [], "world_model": ["frozen"]})
    assert h.backend.players == [
        {"policy": ["actor_critic"] * i, "world_model": ["frozen"]} for i in range(3)
    ]
    assert len(set(started) & set(h.env.tasks("train"))) == len(started) == 6
    assert [row["mean_return"] for row in rows if "step" in row] == pytest.approx([0.98] * 3)


def test_only_sampled_tokens_are_reinforced():
    """The second reply is cut by the limit, so the policy never chose to stop there."""
    heads, stop = model(None), next(t for t in chat().stop_ids if t != chat().to_user[0])
    replies = (says(text)._replace(stop=stop) for text in ("left", "x" * 99))

    def reply(role, text, request):
        return heads(role, text, request) if request.forced else next(replies)

    settings = {"itp_r.iterations": 1, "itp_r.episodes": 1, "env.max_steps": 2}
    method = trained.method("itp_r", reply, **settings)
    method.train("actor_critic", {"policy": [], "world_model": []})
    (data,) = method.harness.backend.fits[0].data
    targets = [(*chat().encode("left"), stop), chat().encode("x" * 99)[:24]]
    assert [action.target for action, _, _ in data] == targets


def test_the_longest_texts_fit_the_context():
    longest = "x" * 99

    def reply(role, text, request):
        return (
            says(chat().decode(request.forced), int(request.forced[0]))
            if request.forced
            else says(longest)
        )

    method = trained.method("itp_r", reply, **{"prompt.context_length": 128})
    planner = method.planner()
    rollout = trained.run(method, planner.explore(longest, 6, random.Random(0)))
    examples = [example for step in method.online_examples(rollout) for example in step]
    assert 120 < max(len(e.history + e.prompt + e.target) for e in examples) <= 128


def in_tiny(tokens):
    return tuple(token % tiny.ARCH.vocab_size for token in tokens)


def test_both_losses_equal_their_equations_on_plain_rows():
    method, variables = trained.method("itp_r"), tiny.variables(0)
    planner, stop = method.planner(), chat().to_user[:1]
    digits = in_tiny(planner.digits)
    histories, replies, _ = zip(*method.prompts.replay(WON), strict=True)
    plans = [plan(2, "cell 2"), plan(0), plan(1, "cell 3")]
    said = [chat().encode(text) for text in ("right", "a longer one", "go")]
    values, rewards = [0.5, -0.2, 0.1], [-0.41, -0.01, 0.8]
    targets = [-0.41 + 0.99 * -0.2, -0.01 + 0.99 * 0.1, 0.8]
    rollout = Rollout(
        list(
            map(
                Move,
                [h.tokens for h in histories],
                plans,
                [s + stop for s in said],
                values,
                rewards,
            )
        ),
        0,
        True,
    )

    def log_probs(history, plan, reply):
        prompt, target = in_tiny(planner.action_prompt(history.tokens, plan)), in_tiny(reply + stop)
        scores = scipy.special.log_softmax(tiny.read(variables, prompt + target)[0], axis=-1)
        return [scores[len(prompt) - 1 + i, token] for i, token in enumerate(target)]

    online, imitation, horizon = [], [], []
    for t, history in enumerate(histories):
        logits, head = tiny.read(variables, in_tiny(planner.control_prompt(history.tokens)))
        p = scipy.special.softmax(logits[-1, list(digits)])
        log_p = np.log(p[plans[t].horizon])
        actor = -(targets[t] - values[t]) * (sum(log_probs(history, plans[t], said[t])) + log_p)
        online.append(actor + 0.5 * (targets[t] - head[-1]) ** 2 - 0.01 * scipy.stats.entropy(p))
        imitation += log_probs(history, plans[t], replies[t].tokens)
        horizon.append(log_p)

    def batch(loss, data):
        def mapped(e):
            target = e.target if e.term in ("horizon", "value") else in_tiny(e.target)
            return e._replace(history=in_tiny(e.history), target=target)

        data = [list(map(mapped, step)) for step in data]
        (update,) = Packer(1, 64, loss.terms).exact([data], 3)
        (only,) = update.batches
        return only

    losses = ActorCriticLoss(digits, 0.01), WarmUpLoss(digits, 0.5)
    data = method.online_examples(rollout), method.labelled_examples(WON, plans)
    read = Forward(tiny.MODEL, 64, 32)
    found = jax.jit(lambda v, bs: [f(read(b, v))[0] for f, b in zip(losses, bs, strict=True)])(
        variables, list(map(batch, losses, data))
    )
    expected = np.mean(online), -np.mean(imitation) - 0.5 * np.mean(horizon)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_new_fields_leave_the_fingerprint_of_demonstrations_alone():
    assert repr(Step("a", "b")).endswith("revised=None, tokens=None, draft_tokens=None)")
