"""Cases for the metaphor estimators and for sweeps, in Python."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np
from scipy.ndimage import zoom
from sklearn.svm import SVC

import jmeta
from experiments.timings import inputs
from experiments.timings.commands import IMPORTS_CALL
from experiments.timings.inputs import SHOTS, Rows, generate_clusters, read_shift
from experiments.timings.protocol import Call

MODEL_FILE_NAME = "model.jmeta"
SUGGESTION_COUNT = 10
EMBEDDING_WIDTH = 384
LARGE_IMAGE_SIDE = 128
LARGE_IMAGE_ROW_COUNT = 900
PREDICTION_ROW_COUNT = 100_000
SWEEP_FIT_COUNT = 64
SWEEP_ROWS_PER_CLASS = 50
# The columns, classes and shots of a first table, and of three that each differ from it in one of them.
FIRST_SHAPE = (13, 2, 10)
OTHER_SHAPES = {"21 columns": (21, 2, 10), "5 classes": (13, 5, 4), "60 labels": (13, 2, 30)}


def build_source(rows: Rows) -> Any:
    """Fit the source of `rows`."""
    return jmeta.Source(rows.source_x, rows.source_y, **rows.source_options)


def fit_classifier(rows: Rows) -> Any:
    """Fit the source, and then a default classifier."""
    return jmeta.MetaphorClassifier(build_source(rows), random_state=0).fit(rows.x, rows.y, rows.unlabeled)


def generate_fit_calls(rows: Rows) -> Iterator[Call]:
    """Yield the source's fit, a default fit, and the fitted model's operations."""
    yield Call("Source", lambda: build_source(rows))
    model = jmeta.MetaphorClassifier(build_source(rows), random_state=0)
    yield Call("fit", lambda: model.fit(rows.x, rows.y, rows.unlabeled))
    yield Call("predict", lambda: model.predict(rows.unlabeled))
    yield Call("transform", lambda: model.transform(rows.unlabeled))
    yield Call("explain, cached later", model.explain)
    yield Call("save_report", lambda: model.explain().save_report("report.html"))
    yield Call("save", partial(model.save, MODEL_FILE_NAME))
    yield Call("load", partial(jmeta.load, MODEL_FILE_NAME))
    yield Call("is_novel", lambda: model.is_novel(rows.unlabeled))
    yield Call("suggest_labels", lambda: model.suggest_labels(rows.unlabeled, SUGGESTION_COUNT))


def generate_auto_calls(shift_name: str, scale: int) -> Iterator[Call]:
    """Yield the calls of a default model on a synthetic shift."""
    return generate_fit_calls(read_shift(shift_name, scale))


def generate_space_calls(space_names: tuple[str, ...], scale: int) -> Iterator[Call]:
    """Yield a fit and a prediction in each single space. The spaces share one source and its compiled loss."""
    source = build_source(read_shift(space_names[0], scale))
    for name in space_names:
        rows = read_shift(name, scale)
        model = jmeta.MetaphorClassifier(source, spaces=name, random_state=0)
        yield Call(f"{name}: fit", partial(model.fit, rows.x, rows.y, rows.unlabeled))
        yield Call(f"{name}: predict", partial(model.predict, rows.unlabeled))


def generate_regression_calls(scale: int) -> Iterator[Call]:
    """Yield a default regression, its predictions and its intervals."""
    rows = read_shift("scale", scale)
    model = jmeta.MetaphorRegressor(jmeta.Source(rows.source_x, rows.source_y + 0.5), random_state=0)
    yield Call("fit", lambda: model.fit(rows.x, rows.y + 0.5, rows.unlabeled))
    yield Call("predict", lambda: model.predict(rows.unlabeled))
    yield Call("predict_interval", lambda: model.predict_interval(rows.unlabeled))


def generate_encoder_calls(scale: int) -> Iterator[Call]:
    """Yield a fit and a prediction through a callable encoder, a random projection that costs almost nothing."""
    rows = read_shift("warp", scale)
    projection = np.random.default_rng(0).normal(size=(rows.x[0].size, EMBEDDING_WIDTH))

    def embed_images(images: np.ndarray) -> np.ndarray:
        return np.reshape(images, (len(images), -1)) @ projection

    rows = rows._replace(source_options={"encoder": embed_images})
    yield Call("Source and fit", lambda: fit_classifier(rows))
    model = fit_classifier(rows)
    offsets = count(1)  # Each call gets new rows, since embeddings are cached.
    yield Call("predict", lambda: model.predict(rows.unlabeled + next(offsets)))


def generate_matcher_calls(column_count: int, scale: int) -> Iterator[Call]:
    """Yield the column matcher's calls on a mixed table with no usable names."""
    rows = inputs.generate_export(column_count, scale)
    model = jmeta.MetaphorClassifier(build_source(rows), spaces="reorder", random_state=0)
    yield Call("fit", lambda: model.fit(rows.x, rows.y, rows.unlabeled))
    yield Call("transform", lambda: model.transform(rows.unlabeled))
    yield Call("to_sql", lambda: model.to_sql("export"))
    yield Call("fit with no labels", lambda: model.fit(unlabeled=rows.unlabeled))


def generate_limit_calls(generate_rows: Callable[[], Rows], scale: int) -> Iterator[Call]:
    """Yield a whole default fit of one of the largest inputs that the manual allows."""
    yield Call("Source and fit", partial(fit_classifier, generate_rows()))


def generate_large_images() -> Rows:
    """Return mirrored and inverted digits, at `LARGE_IMAGE_SIDE` pixels."""
    rows = read_shift("geometric", 1)
    factor = LARGE_IMAGE_SIDE / rows.x.shape[1]
    parts = rows.source_x[:LARGE_IMAGE_ROW_COUNT], rows.x, rows.unlabeled[: LARGE_IMAGE_ROW_COUNT // 3]
    source_x, x, unlabeled = (zoom(part.astype(np.float32), (1, factor, factor), order=1) for part in parts)
    return Rows(source_x, rows.source_y[:LARGE_IMAGE_ROW_COUNT], x, rows.y, unlabeled, {})


def generate_prediction_calls(scale: int) -> Iterator[Call]:
    """Yield the prediction of many rows by an SVC that is fitted on the source, and by a default model."""
    rows = read_shift("orthogonal", 1)
    many_rows = np.resize(rows.unlabeled, (PREDICTION_ROW_COUNT, rows.x.shape[1]))
    svc = SVC().fit(rows.source_x, rows.source_y)
    yield Call("SVC.predict", lambda: svc.predict(many_rows), is_reference=True, is_repeated=False)
    model = fit_classifier(rows)
    yield Call(f"predict {PREDICTION_ROW_COUNT:,} rows", lambda: model.predict(many_rows))


def generate_shape_calls(scale: int) -> Iterator[Call]:
    """Yield a default fit of one table, and then of tables with another number of columns, classes or labels."""
    yield IMPORTS_CALL
    for name, shape in ({"first table": FIRST_SHAPE} | OTHER_SHAPES).items():
        yield Call(name, partial(fit_classifier, generate_clusters(*shape)))


def generate_sweep_calls(scale: int) -> Iterator[Call]:
    """Yield default fits with their test predictions, as a loop of later fits and as a sweep."""
    sweeps = import_module("jmeta.sweeps")
    rows = read_shift("scale", 1, shots=SWEEP_ROWS_PER_CLASS)
    source = build_source(rows)
    targets = {"target": (rows.x, rows.y)}
    grid = sweeps.Grid({"source": source}, targets, shots=SHOTS, seeds=SWEEP_FIT_COUNT, unlabeled=True)

    def run_loop(fit_count: int) -> None:
        for seed in range(fit_count):
            split = grid.split("target", SHOTS, seed)
            model = jmeta.MetaphorClassifier(source, random_state=seed)
            model.fit(split.X, split.y, split.unlabeled).predict(split.test_X)

    def run_sweep() -> None:
        if len(failures := sweeps.run(grid, progress=False)["failure"].drop_nulls()):
            raise RuntimeError(f"{len(failures)} fits failed. The first: {failures[0]}")

    run_loop(1)
    loop = partial(run_loop, SWEEP_FIT_COUNT)
    yield Call(f"loop of {SWEEP_FIT_COUNT} fits", loop, is_reference=True, is_repeated=False)
    yield Call(f"sweep of {SWEEP_FIT_COUNT} fits", run_sweep)
