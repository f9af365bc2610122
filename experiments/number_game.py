"""The number game against human ratings: python -m experiments.number_game --data DIR"""

from collections.abc import Iterable
from pathlib import Path

import cyclopts
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from experiments.data.number_game import Ratings, read_studies
from jmeta.arrays import Array
from jmeta.backend import with_jax_settings
from jmeta.concepts import NumberGame
from jmeta.concepts.number_game import build_membership_matrix
from jmeta.concepts.number_priors import NUMBERS, TEXTBOOK, Hyperparameters, compute_prior, get_families
from jmeta.concepts.size_principle import infer_concept

PLOTTED_SETS = [(16,), (16, 8, 2, 64)]
PLOTTED_HYPOTHESIS_COUNT = 8
FITTED_FAMILIES = [family for family in TEXTBOOK.family_weights if family != "powers"] + ["digits"]
INITIAL_HYPERPARAMETERS = Hyperparameters(
    {family: TEXTBOOK.family_weights.get(family, 1.0) for family in FITTED_FAMILIES}, TEXTBOOK.interval_scale, 0.1
)
MEMBERS = build_membership_matrix([hypothesis for family in get_families().values() for hypothesis in family])
POWER_RULE_COUNT = 9
SHRINKAGE = 1e-4  # Towards the initial values, so that a family that few sets test keeps some weight.
SIMULATED_RATER_COUNT = 20

type ExampleSets = list[tuple[int, ...]]


def main(*, data: Path | None = None, out: Path = Path("results"), quick: bool = False) -> None:
    """Fit the priors to human ratings, score them on held-out sets, and plot two games.

    Args:
        data: The directory that holds number-game/.
        out: The output directory.
        quick: Use simulated ratings and two folds.
    """
    if quick:
        studies = {"simulated players": simulate_ratings()}
    elif data:
        studies = read_studies(data)
    else:
        raise SystemExit("Give --data DIR, or --quick.")
    sets = list(dict.fromkeys(examples for ratings in studies.values() for examples in ratings))
    models = {
        "textbook": predict_ratings(NumberGame("textbook"), sets),
        "fitted, held out": predict_held_out(studies, sets, fold_count=2 if quick else 8),
        "default, fitted to both studies": predict_ratings(NumberGame(), sets),
    }
    table = pl.DataFrame(
        {"study": study, "model": model} | compute_scores(predictions, ratings)
        for study, ratings in studies.items()
        for model, predictions in models.items()
    )
    out.mkdir(parents=True, exist_ok=True)
    table.write_csv(out / "number_game.csv")
    print(table.write_csv(separator="\t", float_precision=3))
    print("Fitted on every set:", jax.tree.map(lambda value: float(f"{value:.3g}"), fit_hyperparameters(studies, sets)))
    plot_games(*next(iter(studies.items())), out / "number_game.png")


def simulate_ratings() -> Ratings:
    """Return the mean ratings of raters who sample from the textbook model."""
    rng = np.random.default_rng(0)
    sets = [(16,), (2, 8, 16, 64), (60,), (10, 30, 80), (16, 19, 20, 23), (52, 55, 57), (4, 25, 81), (3, 7)]
    return {
        examples: rng.binomial(SIMULATED_RATER_COUNT, probabilities) / SIMULATED_RATER_COUNT
        for examples, probabilities in predict_ratings(NumberGame("textbook"), sets).items()
    }


def predict_ratings(game: NumberGame, sets: ExampleSets) -> Ratings:
    return {examples: game.fit(examples).predict_proba(NUMBERS) for examples in sets}


def count_examples(sets: Iterable[tuple[int, ...]]) -> np.ndarray:
    return np.array([np.bincount(np.array(examples) - 1, minlength=len(NUMBERS)) for examples in sets])


def compute_correlation(a: Array, b: Array, mask: Array) -> Array:
    a, b = (jnp.where(mask, x - jnp.mean(x, where=mask), 0) for x in (a, b))
    return (a * b).sum() / jnp.sqrt((a**2).sum() * (b**2).sum())


def compute_scores(predictions: Ratings, ratings: Ratings) -> dict[str, float]:
    predicted = np.array([predictions[examples] for examples in ratings])
    observed = np.array(list(ratings.values()))
    is_rated = ~np.isnan(observed)
    is_new = count_examples(ratings) == 0
    return {
        "correlation": float(compute_correlation(predicted, observed, is_rated)),
        "without the examples": float(compute_correlation(predicted, observed, is_rated & is_new)),
        "rms error": float(np.sqrt(np.nanmean((predicted - observed) ** 2))),
    }


def constrain_parameters(offsets: Array) -> Hyperparameters:
    """Apply unconstrained `offsets` to the initial log weights, log interval scale and log outlier odds."""
    initial, unravel = ravel_pytree(INITIAL_HYPERPARAMETERS)
    weights, interval_scale, outlier_odds = unravel(initial * jnp.exp(offsets))
    # Too few sets separate these rules, so squares, cubes and all "powers of n" together get equal weights.
    tied_weights = {"cubes": weights["squares"], "powers": weights["squares"] / POWER_RULE_COUNT}
    return Hyperparameters(weights | tied_weights, interval_scale, outlier_odds / (1 + outlier_odds))


@jax.jit
@with_jax_settings
def predict_membership(hyperparameters: Hyperparameters, counts: Array) -> Array:
    """Return what `NumberGame` predicts, for many sets at once and with a gradient."""
    prior = compute_prior(hyperparameters.family_weights, hyperparameters.interval_scale)
    members = jnp.asarray(MEMBERS)
    return jax.vmap(lambda row: infer_concept(members, prior, row, hyperparameters.outlier_rate).membership)(counts)


@jax.jit
@jax.value_and_grad
def compute_loss(offsets: Array, tables: list[tuple[Array, Array, Array]]) -> Array:
    hyperparameters = constrain_parameters(offsets)
    total_correlation = sum(
        compute_correlation(predict_membership(hyperparameters, counts), observed, mask)
        for counts, observed, mask in tables
    )
    return SHRINKAGE * offsets @ offsets - total_correlation


def fit_hyperparameters(studies: dict[str, Ratings], sets: ExampleSets) -> Hyperparameters:
    """Maximize the sum of the studies' correlations on `sets`."""
    tables = []
    for ratings in studies.values():
        observed = np.array(list(ratings.values()))
        observed[[examples not in sets for examples in ratings]] = np.nan
        tables.append((count_examples(ratings), np.nan_to_num(observed), ~np.isnan(observed)))
    offsets = np.zeros(len(jax.tree.leaves(INITIAL_HYPERPARAMETERS)))
    offsets = minimize(compute_loss, offsets, (tables,), "L-BFGS-B", jac=True, options={"ftol": 1e-5}).x
    return jax.tree.map(float, constrain_parameters(offsets))


def predict_held_out(studies: dict[str, Ratings], sets: ExampleSets, fold_count: int) -> Ratings:
    """Predict each set by cross-validation. A set that two studies share is held out of both."""
    predictions: Ratings = {}
    for held_out in (sets[fold::fold_count] for fold in range(fold_count)):
        hyperparameters = fit_hyperparameters(studies, [examples for examples in sets if examples not in held_out])
        membership = np.asarray(predict_membership(hyperparameters, count_examples(held_out)))
        predictions.update(zip(held_out, membership, strict=True))
    return predictions


def plot_games(study: str, ratings: Ratings, path: Path) -> None:
    figure, rows = plt.subplots(len(PLOTTED_SETS), 3, figsize=(14, 6.5), width_ratios=[1, 1, 4], layout="constrained")
    for examples, (*posterior_axes, rating_axes) in zip(PLOTTED_SETS, rows, strict=True):
        rating_axes.bar(NUMBERS, ratings[tuple(sorted(examples))], color="0.75", label=study)
        for preset, axes, color in zip(["textbook", "people"], posterior_axes, ["C1", "C0"], strict=True):
            game = NumberGame(preset).fit(examples)
            label = f'NumberGame("{preset}")'
            names, probabilities = zip(*list(game.posterior_.items())[:PLOTTED_HYPOTHESIS_COUNT], strict=True)
            axes.barh(names, probabilities, color=color)
            axes.set(xlim=(0, 1), ylim=(PLOTTED_HYPOTHESIS_COUNT - 0.5, -0.5), xlabel="posterior", title=label)
            rating_axes.plot(NUMBERS, game.predict_proba(NUMBERS), ".", color=color, label=label)
        title = f"Examples: {' '.join(map(str, examples))}"
        rating_axes.set(title=title, xlabel="number", ylabel="probability, or mean rating", xlim=(0, 101))
    figure.legend(*rating_axes.get_legend_handles_labels(), loc="outside lower right", ncols=3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    cyclopts.run(main)
