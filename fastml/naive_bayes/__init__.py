"""Naive Bayes classifiers, which leave missing values out and can score and draw rows."""

from fastml.naive_bayes._categorical import CategoricalNB, MixedNB
from fastml.naive_bayes._counts import BernoulliNB, MultinomialNB
from fastml.naive_bayes._gaussian import GaussianNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MixedNB", "MultinomialNB"]
