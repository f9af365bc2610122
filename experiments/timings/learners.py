"""Cases for retrieval, concepts, meta-features and matching networks."""

from collections.abc import Iterator

import numpy as np

import jmeta
from experiments.timings.inputs import SOURCE_ROW_COUNT, UNLABELED_ROW_COUNT, read_shift
from experiments.timings.protocol import Call

TEXT_PAIR_COUNT = 100
CONCEPT_QUERY_SHAPE = (10_000, 8)
CONCEPT_EXAMPLE_COUNT = 10
NUMBER_EXAMPLES = [16, 8, 2, 64]


def generate_retrieval_calls(scale: int) -> Iterator[Call]:
    """Yield a fit on text pairs, and the ranking of documents for queries with reversed spelling."""
    documents = read_shift("dictionary", scale).source_x
    queries = np.array([text[::-1] for text in documents], object)
    pair_count = TEXT_PAIR_COUNT * scale
    model = jmeta.Retriever()
    yield Call("Retriever: fit", lambda: model.fit(queries[:pair_count], documents[:pair_count]))
    yield Call(
        "Retriever: rank", lambda: model.rank(queries[: UNLABELED_ROW_COUNT * scale], documents[:SOURCE_ROW_COUNT])
    )


def generate_concept_calls(scale: int) -> Iterator[Call]:
    """Yield a fit and a prediction of each concept learner."""
    x = np.random.default_rng(0).normal(size=(CONCEPT_QUERY_SHAPE[0] * scale, CONCEPT_QUERY_SHAPE[1]))
    examples = x[: CONCEPT_EXAMPLE_COUNT * scale]
    concepts = jmeta.concepts
    yield Call("RectangleConcept", lambda: concepts.RectangleConcept().fit(examples).predict_proba(x))
    yield Call("NumberGame", lambda: concepts.NumberGame().fit(NUMBER_EXAMPLES * scale).predict_proba(range(1, 101)))


def generate_meta_feature_calls(scale: int) -> Iterator[Call]:
    """Yield a fit and a prediction on images."""
    rows = read_shift("warp", scale)
    model = jmeta.metafeatures.MetaFeatureClassifier()
    yield Call("MetaFeatureClassifier: fit", lambda: model.fit(rows.x, rows.y))
    yield Call("MetaFeatureClassifier: predict", lambda: model.predict(rows.unlabeled))


def generate_matching_calls(scale: int) -> Iterator[Call]:
    """Yield the training of a matching network on a table, and its adaptation to new examples."""
    rows = read_shift("identity", scale)
    model = jmeta.matching.MatchingClassifier(progress=False)
    yield Call("fit", lambda: model.fit(rows.source_x, rows.source_y))
    yield Call("adapt and predict", lambda: model.adapt(rows.x, rows.y).predict(rows.unlabeled))


def generate_learner_calls(scale: int) -> Iterator[Call]:
    """Yield the calls of the learners that need no training run."""
    yield from generate_retrieval_calls(scale)
    yield from generate_concept_calls(scale)
    yield from generate_meta_feature_calls(scale)
