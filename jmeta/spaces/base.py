"""The protocol of a metaphor space."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array

if TYPE_CHECKING:
    from jmeta.problem import Problem


class Params(NamedTuple):
    """One map.

    Attributes:
        anchor: The start, which stays fixed.
        delta: The correction that the search tunes, or None. It has a standard normal prior, so `apply` multiplies
            each part by its plausible size.
    """

    anchor: Any
    delta: Any = None


class Description(NamedTuple):
    """A map in the user's terms.

    Attributes:
        summary: One line, such as "mirrored, turned by 31° clockwise, negative".
        details: One line for each column or word.
        facts: The same as plain values.
    """

    summary: str
    details: tuple[str, ...] = ()
    facts: Any = None


class SpaceContext(NamedTuple):
    """The input of `Space.prepare`. All arrays are NumPy's.

    Attributes:
        target: The target's encoder.
        source: The source's encoder.
        problem: All rows, with the weights of the final fit.
        fold_weights: `problem.weights` for each cross-validation fold. The last holds out no row.
        target_missing: Marks the values of `problem.x` that were missing, and are therefore zero.
        source_x: The canonical rows that the source's model was selected on: a larger sample than `problem.source.x`.
        source_groups: Their one-hot groups.
        source_missing: Marks their missing values.
        column_map: The user's matches, from a target column to a source column or None.
        pairs: Every pair as canonical `(target_rows, source_rows)`, or None. `problem` holds the first of them.
    """

    target: Any
    source: Any
    problem: "Problem"
    fold_weights: Float[np.ndarray, "folds n"]
    target_missing: np.ndarray
    source_x: np.ndarray
    source_groups: np.ndarray
    source_missing: np.ndarray
    column_map: Mapping[Any, Any]
    pairs: tuple[np.ndarray, np.ndarray] | None = None


class Space(NamedTuple):
    """A family of maps from canonical target rows to canonical source rows.

    `starts`, `apply`, `settle`, `polish` and `confidence` are pure and traceable. The other functions run on the host.

    Attributes:
        name: The name in explanations and model files.
        starts: `(problem, key) -> Params`, stacked along a leading axis.
        apply: `(params, x) -> mapped rows`. Each row is mapped independently.
        complexity: `(problem) -> degrees of freedom`, from shapes alone.
        describe: `(params, target_encoder, source_encoder) -> Description or str`.
        unfit: `(target_encoder, source_encoder) -> reason` why the space cannot map this data, or None if it can.
        promising: `(target_encoder, source_encoder) -> bool`: whether `spaces="auto"` includes it.
        settle: `(params, problem) -> Params`: a last step that always runs, such as rounding.
        polish: `(params, problem) -> Params`: a post-processing step, kept only if it does not raise the loss.
        reshapes: Whether it can give any rows the source's distribution, so that a low transport cost is no evidence.
        resizes: Whether its starts and `delta` mean the same at any image size.
        prepare: `(SpaceContext) -> pytree` with a leading axis of folds. The other functions read their fold's slice
            with `problem.get_prepared(name)`.
        confidence: `(params) -> number from 0 to 1`: evidence for the map that the loss does not show.
        flattens: Whether it takes every row as a vector, with pixels as columns.
        enumerates: Whether its starts are a fixed list that ignores labels, so that all folds share one screening.
        needs_labels: Whether it is unidentifiable with no labeled row and no pair.
        supports_numpy: Whether its functions use the array API and ignore `key`, and so need no compilation.
        step_share: `(problem) -> number`: the multiple of an estimator's `steps` that it takes, from shapes alone.
    """

    name: str
    starts: Callable[["Problem", Any], Params]
    apply: Callable[[Params, Float[Array, "n ..."]], Float[Array, "n ..."]]
    complexity: Callable[["Problem"], float]
    describe: Callable[[Params, Any, Any], Description | str]
    unfit: Callable[[Any, Any], str | None] | None = None
    promising: Callable[[Any, Any], bool] | None = None
    settle: Callable[[Params, "Problem"], Params] | None = None
    polish: Callable[[Params, "Problem"], Params] | None = None
    reshapes: bool = False
    resizes: bool = False
    prepare: Callable[[SpaceContext], Any] | None = None
    confidence: Callable[[Params], Float[Array, ""]] | None = None
    flattens: bool = False
    enumerates: bool = False
    needs_labels: bool = False
    supports_numpy: bool = False
    step_share: Callable[["Problem"], float] | None = None


def apply_anchor(params: Params, x: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """The `apply` of every built-in space, whose anchor is a record with a method `apply(delta, x)`."""
    return params.anchor.apply(params.delta, x)
