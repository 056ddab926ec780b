"""Search strategies. They see numbers, never devices."""

from gpubench.search.annealing import Annealing
from gpubench.search.auto import Auto
from gpubench.search.budget import Budget
from gpubench.search.driver import Driver, Outcome
from gpubench.search.genetic import Genetic
from gpubench.search.plain import Full, Random
from gpubench.search.prediction import ModelPrediction, Prediction, predict
from gpubench.search.protocol import Strategy
from gpubench.search.registry import STRATEGIES, resolve_strategy
from gpubench.search.swarm import ParticleSwarm

__all__ = [
    "STRATEGIES",
    "Annealing",
    "Auto",
    "Budget",
    "Driver",
    "Full",
    "Genetic",
    "ModelPrediction",
    "Outcome",
    "ParticleSwarm",
    "Prediction",
    "Random",
    "Strategy",
    "predict",
    "resolve_strategy",
]
