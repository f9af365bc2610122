"""Meta-features (Krupka & Tishby 2007): features with similar descriptions get correlated weights."""

__lazy_modules__ = ["jmeta.metafeatures.classifier", "jmeta.metafeatures.transformer"]  # They import scikit-learn.

from jmeta.features.prior import FeaturePrior, feature_prior
from jmeta.metafeatures.classifier import MetaFeatureClassifier
from jmeta.metafeatures.transformer import MetaFeatureTransformer

__all__ = ["FeaturePrior", "MetaFeatureClassifier", "MetaFeatureTransformer", "feature_prior"]
