"""Bayesian concept learning from positive examples alone (Tenenbaum 1999)."""

__lazy_modules__ = ["jmeta.concepts.number_game", "jmeta.concepts.rectangle_concept"]  # They import scikit-learn.

from jmeta.comparison import bayes_factor, bic, description_length, log_marginal_likelihood, posterior
from jmeta.concepts.number_game import NumberGame
from jmeta.concepts.number_priors import Hypothesis, number_hypotheses
from jmeta.concepts.rectangle import Rectangle, fit_rectangle
from jmeta.concepts.rectangle_concept import RectangleConcept

__all__ = [
    "Hypothesis",
    "NumberGame",
    "Rectangle",
    "RectangleConcept",
    "bayes_factor",
    "bic",
    "description_length",
    "fit_rectangle",
    "log_marginal_likelihood",
    "number_hypotheses",
    "posterior",
]
