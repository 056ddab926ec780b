"""Search strategies with options, and the protocol for one's own. Pass one as `strategy=`."""

from gpubench.search.annealing import Annealing
from gpubench.search.genetic import Genetic
from gpubench.search.prediction import ModelPrediction
from gpubench.search.protocol import Strategy
from gpubench.search.swarm import ParticleSwarm

__all__ = ["Annealing", "Genetic", "ModelPrediction", "ParticleSwarm", "Strategy"]
