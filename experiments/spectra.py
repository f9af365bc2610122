"""A calibration transferred to another instrument by five pairs: python -m experiments.spectra --data DIR"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold

import jmeta
from experiments.data.spectra import INSTRUMENTS, Transfer, generate_transfer, read_corn, read_tablets
from experiments.output import DEFAULT_OUT, write_table

PAIR_COUNT = 5
MAX_COMPONENTS = 15
PDS_WINDOWS = (0, 1, 3, 7)
PDS_PENALTIES = (1e-4, 1e-2)
FIRST_TEST_SEED = 100  # jmeta's constants were chosen on lower seeds.


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False, draws: int = 5) -> None:
    """Print test RMSE for each property. All methods but jmeta predict through PLS fitted on the first instrument.

    Args:
        data: The directory that holds spectra/. Without it, only generated spectra are used.
        out: The output directory.
        quick: Use one generated instrument, and one draw.
        draws: The number of choices of the pairs that each figure averages.
    """
    transfers = [] if quick or data is None else [read_tablets(data), *read_corn(data)]
    transfers += [generate_transfer(name, FIRST_TEST_SEED) for name in (["shift"] if quick else INSTRUMENTS)]
    draws = 1 if quick else draws
    table = pl.DataFrame([record for transfer in transfers for record in compare_methods(transfer, draws)])
    write_table("spectra", f"Test RMSE with {PAIR_COUNT} pairs, as a mean of {draws} draw(s).", table, out)


def compare_methods(transfer: Transfer, draws: int) -> Iterator[dict[str, str | float]]:
    """Yield each property's errors. jmeta fits all properties at once. PDS gets its best setting in hindsight."""
    name, source, target, y, roles, _, properties = transfer
    is_known, is_test = roles == "cal", roles == "test"
    models = [fit_pls(source[is_known], values) for values in y[is_known].T]
    regressor = jmeta.MetaphorRegressor(jmeta.Source(source[is_known], y[is_known].squeeze()), random_state=0)

    def predict_pls(x: np.ndarray) -> np.ndarray:
        return np.column_stack([model.predict(x) for model in models])

    def compute_errors(predictions: np.ndarray) -> np.ndarray:
        return np.sqrt(((predictions.reshape(-1, y.shape[1]) - y[is_test]) ** 2).mean(0))

    def score_draw(seed: int) -> dict[str, np.ndarray]:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(roles == "trans"))[:PAIR_COUNT]
        pairs, new = (target[rows], source[rows]), target[is_test]
        standardized = (apply_pds(*pairs, new, *setting) for setting in product(PDS_WINDOWS, PDS_PENALTIES))
        return {
            "slope/bias": compute_errors(correct_slope_and_bias(*map(predict_pls, (*pairs, new)))),
            "mean difference": compute_errors(predict_pls(new + (pairs[1] - pairs[0]).mean(0))),
            "PDS": np.array([compute_errors(predict_pls(x)) for x in standardized]),
            "jmeta": compute_errors(regressor.fit(pairs=pairs).predict(new)),
        }

    scores = [score_draw(seed) for seed in range(draws)]
    errors = {"no transfer": compute_errors(predict_pls(target[is_test]))}
    errors |= {method: np.atleast_2d(np.mean([each[method] for each in scores], 0)).min(0) for method in scores[0]}
    errors["same instrument, PLS"] = compute_errors(predict_pls(source[is_test]))
    own = regressor.source.of_numbers.get_model()  # type: ignore[union-attr]
    predictions = own.labels.decode(own.models[0].predict(own.encoder.encode(source[is_test])))
    errors["same instrument, jmeta"] = compute_errors(predictions)
    for index, title in enumerate(properties):
        yield {"data": f"{name}, {title}"} | {method: float(values[index]) for method, values in errors.items()}


def fit_pls(x: np.ndarray, y: np.ndarray) -> PLSRegression:
    """Return the PLS model whose number of components has the least error in five-fold cross-validation."""
    errors = np.zeros(MAX_COMPONENTS)
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        model = PLSRegression(MAX_COMPONENTS, scale=False).fit(x[train], y[train])
        predictions = y[train].mean() + np.cumsum(model.transform(x[test]) * model.y_loadings_, axis=1)
        errors += ((predictions - y[test, None]) ** 2).sum(0)
    return PLSRegression(errors.argmin() + 1, scale=False).fit(x, y)


def correct_slope_and_bias(target: np.ndarray, source: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Correct each column of the predictions `new` by the line from the pairs' `target` to their `source` ones."""
    columns = zip(target.T, source.T, new.T, strict=True)
    return np.column_stack([np.polyval(np.polyfit(given, expected, 1), values) for given, expected, values in columns])


def apply_pds(target: np.ndarray, source: np.ndarray, new: np.ndarray, window: int, penalty: float) -> np.ndarray:
    """Piecewise direct standardization: regress each source channel on the target channels within `window`."""

    def extract_windows(x: np.ndarray) -> np.ndarray:
        padded = np.pad(x - target.mean(0, dtype=float), ((0, 0), (window, window)))
        return np.lib.stride_tricks.sliding_window_view(padded, 2 * window + 1, axis=1).swapaxes(0, 1)

    inputs = extract_windows(target)
    gram = inputs.mT @ inputs
    gram += penalty * np.linalg.trace(gram)[:, None, None] * np.eye(2 * window + 1)
    weights = np.linalg.solve(gram, inputs.mT @ (source - source.mean(0)).T[..., None])
    return (extract_windows(new) @ weights)[..., 0].T + source.mean(0)


if __name__ == "__main__":
    cyclopts.run(main)
