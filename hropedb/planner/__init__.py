"""Lays prompts out and schedules them so that a prefix cache computes each shared prefix once.

The planner knows chunk ids and their weights, and nothing of the store.
See docs/reference/planner.md.
"""

from hropedb.planner.cache import Replay
from hropedb.planner.kernels import METHODS
from hropedb.planner.offline import plan
from hropedb.planner.online import OnlinePlanner
from hropedb.planner.result import Plan

__all__ = ["METHODS", "OnlinePlanner", "Plan", "Replay", "plan"]
