"""Judge statistical models by how well they predict, and how far they still are from the truth."""

from darwinx import planning, plot, selection
from darwinx.analysis import Analysis, Comparison, Evaluation, Verdict, sampled_information
from darwinx.entropy import empirical_entropy, mutual_information
from darwinx.errors import DarwinxError
from darwinx.estimate import Estimate
from darwinx.model import Family, Model, parameter
from darwinx.models.categorical import Categorical, Multinomial, PointMass
from darwinx.models.conditional import Conditional
from darwinx.models.conjugate import BetaPrior, DirichletPrior, GammaPrior, NormalPrior
from darwinx.models.continuous import Laplace, Logistic, Normal, StudentT, Uniform
from darwinx.models.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from darwinx.models.empirical import Empirical
from darwinx.models.grouped import Grouped
from darwinx.models.independent import Independent
from darwinx.models.markov import HiddenMarkov
from darwinx.models.mixture import Mixture
from darwinx.models.multivariate import MultivariateNormal
from darwinx.models.network import Network
from darwinx.models.positive import Beta, Exponential, Gamma, LogNormal, Pareto, Weibull
from darwinx.models.regression import Curve, Regression, Ridge, Spline
from darwinx.models.transformed import Transformed
from darwinx.models.truncated import Truncated
from darwinx.observations import Observations
from darwinx.planning import Experiment
from darwinx.selection import criteria
from darwinx.testing import check_model

__all__ = [
    "Analysis",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaPrior",
    "Binomial",
    "Categorical",
    "Comparison",
    "Conditional",
    "Curve",
    "DarwinxError",
    "DirichletPrior",
    "Empirical",
    "Estimate",
    "Evaluation",
    "Experiment",
    "Exponential",
    "Family",
    "Gamma",
    "GammaPrior",
    "Geometric",
    "Grouped",
    "HiddenMarkov",
    "Independent",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Model",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Network",
    "Normal",
    "NormalPrior",
    "Observations",
    "Pareto",
    "PointMass",
    "Poisson",
    "Regression",
    "Ridge",
    "Spline",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
    "Verdict",
    "Weibull",
    "check_model",
    "criteria",
    "empirical_entropy",
    "mutual_information",
    "parameter",
    "planning",
    "plot",
    "sampled_information",
    "selection",
]
