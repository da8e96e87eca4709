"""What the methods share that improve a frozen model with text. See `docs/baselines/skills.md`."""
# ruff: noqa: F401

from comap_jax.core.skills.editing import EDIT_FORM, EditingMethod, Trial
from comap_jax.core.skills.library import FLAT, SKILL_FORM, LibraryMethod
from comap_jax.core.skills.method import UNREADABLE, SkillMethod
from comap_jax.core.skills.questions import Question, Unreadable, fields, text_of
from comap_jax.core.skills.store import Library, Skill, read_skills
from comap_jax.core.skills.summaries import goal_of
