"""Every case, by the name that selects it."""

from functools import partial

from experiments.timings import commands, estimators, learners
from experiments.timings.inputs import generate_clusters
from experiments.timings.protocol import Case

TABLE_SPACES = ("identity", "scale", "quadratic", "reorder", "orthogonal", "linear")
SIGNAL_SPACES = ("ring", "axes", "channels", "tempo")
# The arguments of `generate_clusters`: columns, classes, shots and scale.
LIMIT_SHAPES = {"4096-columns": (4096, 10, 1), "100-classes": (64, 100, 1), "120000-rows": (100, 10, 1, 100)}

CASES = {
    "commands": Case(commands.generate_table_calls),
    "startup": Case(commands.generate_startup_calls, is_scalable=False),
    "new-shape": Case(estimators.generate_shape_calls, is_scalable=False),
    "prediction": Case(estimators.generate_prediction_calls, is_scalable=False),
    "sweep": Case(estimators.generate_sweep_calls, is_scalable=False),
    "table": Case(partial(estimators.generate_auto_calls, "reorder")),
    "images": Case(partial(estimators.generate_auto_calls, "warp")),
    "signals": Case(partial(estimators.generate_auto_calls, "ring")),
    "texts": Case(partial(estimators.generate_auto_calls, "dictionary")),
    "regression": Case(estimators.generate_regression_calls),
    "encoder": Case(estimators.generate_encoder_calls),
    "matcher-30": Case(partial(estimators.generate_matcher_calls, 30)),
    "matcher-300": Case(partial(estimators.generate_matcher_calls, 300), is_scalable=False),
    "table-spaces": Case(partial(estimators.generate_space_calls, TABLE_SPACES)),
    "image-spaces": Case(partial(estimators.generate_space_calls, ("geometric", "warp"))),
    "signal-spaces": Case(partial(estimators.generate_space_calls, SIGNAL_SPACES)),
    "spectrum": Case(partial(estimators.generate_space_calls, ("spectrum",))),
    "csv": Case(commands.generate_csv_calls),
    "learners": Case(learners.generate_learner_calls),
    "matching": Case(learners.generate_matching_calls),
    **{
        name: Case(partial(estimators.generate_limit_calls, partial(generate_clusters, *shape)), is_scalable=False)
        for name, shape in LIMIT_SHAPES.items()
    },
    "128-pixels": Case(partial(estimators.generate_limit_calls, estimators.generate_large_images), is_scalable=False),
}
