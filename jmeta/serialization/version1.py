"""The migration of format version 1 to version 2, from plain data to plain data.

This module is frozen: it is the only place where version 1's names and literals appear, and it uses none of jmeta's
current classes or constants. Version 1 tagged a record with its module and class, and kept step sizes and kernel
widths in the code. Here they become values under version 2's keys.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from jmeta.serialization.container import Record, map_children

_USER_TUPLE_PREFIX = "None."
_TOKENIZER_VERSION = "unicode-words-1"
_IMAGE_DESCRIPTOR_VERSION = "oriented-gradients/1"
_ORIENTATION_COUNT = 200
_VOCABULARY_BLOCK = 1024
_LOG_ZERO = -1e9
_GAMMAS = np.float32([0.1, 1.0, 0.3, 0.3])
_FLATTENING_SPACES = ("identity", "scale", "quadratic", "reorder", "orthogonal", "linear")


class _Part(SimpleNamespace):
    """A version 1 record that is migrated by its parent. Its attributes are its fields and `class_name`."""


def migrate_version_1(data: Any) -> Any:
    """Return the version 2 form of a tree that was read from a version 1 file.

    Raises:
        ValueError: If the tree holds a record that version 1 never wrote.
    """
    return _finish_parts(_migrate_children_first(data))


def _migrate_children_first(data: Any) -> Any:
    data = map_children(_migrate_children_first, data)
    if not isinstance(data, Record):
        return data
    if data.tag.startswith(_USER_TUPLE_PREFIX):
        return _build("user.named_tuple", name=data.tag.removeprefix(_USER_TUPLE_PREFIX), fields=data.fields)
    class_name = data.tag.removeprefix("jmeta.")
    if class_name not in _MIGRATIONS and class_name not in _PARTS:
        raise ValueError(f"{data.tag!r:.60} is not one of jmeta's records")
    part = _Part(**data.fields, class_name=class_name)
    return _MIGRATIONS[class_name](part) if class_name in _MIGRATIONS else part


def _finish_parts(data: Any) -> Any:
    """Migrate the parts that no parent consumed: table encoders, and any record inside a user's own map."""
    if isinstance(data, _Part):
        fields = {key: value for key, value in vars(data).items() if key != "class_name"}
        is_table = data.class_name == "inputs.tables.TableFormat"
        name = data.class_name.rpartition(".")[2]
        data = _migrate_table(data) if is_table else _build("user.named_tuple", name=name, fields=fields)
    return map_children(_finish_parts, data)


def _build(tag: str, /, **fields: Any) -> Record:
    return Record(tag, fields)


def _rename(tag: str, keys: str, /, **constants: Any) -> Callable[[_Part], Record]:
    """Return a migration that copies fields. Each of `keys` is `new=old`, or a name that is unchanged."""
    pairs = [(item.partition("=")[0], item.rpartition("=")[2]) for item in keys.split()]
    return lambda old: Record(tag, {key: getattr(old, name) for key, name in pairs} | constants)


# Estimators


def _migrate_estimator(old: _Part) -> Record:
    routes = old.predictor.routes
    output_count = len(routes[0].ties)
    probes = dict(enumerate(old.probes))
    predictor = _build(
        "predictor",
        encoder=old.predictor.format,
        labels=_migrate_labels(old.classes, routes[0].expert.scale, output_count),
        metaphors=tuple(_migrate_route(route, probes[index][0] is not None) for index, route in enumerate(routes)),
        mixing=tuple(map(_migrate_readout, routes, old.predictor.readouts)),
        blend=_migrate_blend(old.predictor.correction, old.predictor.neighbourhood),
        novelty=None,
        drift=None,
        error_quantiles=None,
    )
    return _build(
        "estimator.metaphor",
        settings=old.settings,
        predictor=predictor,
        explanation=_build(
            "explanation", **old.explanation.fields, mode="single" if old.predictor.correction is None else "averaged"
        ),
        space_probes={index: probe for index, (probe, _) in probes.items() if probe is not None},
        model_probes={index: probe for index, (_, probe) in probes.items() if probe is not None},
    )


def _migrate_gallery(old: _Part) -> Record:
    """Quantize the target's images, and drop the source's, which were single rows."""

    def build_row(title: str, images: np.ndarray, reference: np.ndarray) -> Record:
        tones = (images - reference.min()) / (np.ptp(reference) or 1)
        cells = tuple((255 * tones.clip(0, 1)).round().astype(np.uint8))
        return _build("explanation.gallery_row", title=title, cells=cells, legend=())

    rows = build_row("Target", old.target, old.target), build_row("Mapped", old.mapped, old.nearest)
    caption = "Each column starts from one labeled image of the class."
    return _build("explanation.gallery", column_titles=old.labels, rows=rows, caption=caption)


def _migrate_matching_classifier(old: _Part) -> Record:
    return _build(
        "estimator.matching",
        settings=old.settings,
        encoder=old.fitted["format_"],
        matcher=old.fitted["matcher_"],
        classes=old.fitted["classes_"],
        loss_curve=old.fitted["loss_curve_"],
    )


def _migrate_labels(classes: np.ndarray | None, scale: _Part, output_count: int) -> Record:
    if classes is not None:
        return _build("labels.classes", classes=classes, output_count=output_count)
    return _build("labels.values", mean=np.asarray(scale.mean), scale=np.asarray(scale.spread), band_edges=scale.edges)


def _migrate_route(old: _Part, is_user_space: bool) -> Record:
    flattens = not is_user_space and old.choice in _FLATTENING_SPACES
    anchor = old.params.anchor
    if flattens and any(isinstance(side, Record) for side in (old.target, old.expert.format)):
        anchor = anchor[0]  # With images on either side, the anchor was paired with an empty source row.
    if isinstance(anchor, _Part) and anchor.class_name in _MAP_MIGRATIONS:
        anchor, delta = _MAP_MIGRATIONS[anchor.class_name](anchor, old.params.delta)
    elif flattens:
        anchor, delta = _migrate_identity(*anchor), None
    else:
        delta = old.params.delta
    return _build(
        "metaphor",
        space_name=old.choice,
        params=_build("map", anchor=anchor, delta=delta),
        flattens=flattens,
        source=_migrate_expert(old.expert),
        source_index=old.place,
        output_mapping=_build("labels.mapping", matrix=old.ties, offset=np.float32(0)),
        max_output=np.inf,
    )


def _migrate_readout(route: _Part, readout: np.ndarray) -> np.ndarray:
    """Version 1 had the kernel head first. In version 2 the head that predicts is first."""
    is_swapped = route.expert.probes is None and getattr(route.expert.hypothesis, "is_linear", False)
    return readout[::-1] if is_swapped else readout


def _migrate_blend(correction: _Part | None, neighbourhood: _Part | None) -> Record | None:
    if correction is None:
        return None
    residual = _build(
        "blend.residual",
        transforms=tuple(_migrate_features(_index_part(correction.views, i)) for i in range(len(correction.anchors))),
        rows=tuple(correction.anchors),
        duals=correction.duals,
        offset=correction.baseline,
        gammas=_GAMMAS,
        amplitudes=-1 / np.expm1(-2 * _GAMMAS),
        bias_variance=np.float32(0.3),
    )
    if neighbourhood is None:
        return _build("blend", residual=residual, graph=None, inverse_temperature=correction.confidence)
    is_node = neighbourhood.absent == 0
    graph = _build(
        "blend.graph",
        feature_weights=neighbourhood.emphasis,
        nodes=neighbourhood.places[is_node],
        node_scores=neighbourhood.beliefs[is_node],
        own_share=1 - neighbourhood.say,
        neighbor_share=neighbourhood.say,
        head_weights=np.zeros((neighbourhood.places.shape[1], len(neighbourhood.bias)), np.float32),
        class_bias=neighbourhood.bias,
        neighbor_count=7,
        decay=4.0,
    )
    return _build("blend", residual=residual, graph=graph, inverse_temperature=neighbourhood.confidence)


def _index_part(stacked: Any, index: int) -> Any:
    if isinstance(stacked, _Part):
        return _Part(**{key: _index_part(value, index) for key, value in vars(stacked).items()})
    return stacked[index] if isinstance(stacked, np.ndarray) else stacked


# Inputs


def _migrate_table(old: _Part) -> Record:
    """`samples`, which held one cell of each ignored column, is dropped."""
    boolean = "bool" if old.library == "pandas" else "Boolean"
    dtypes = tuple(boolean if old.dtypes.get(name) == "bool" else "" for name in old.columns or ())
    return _build(
        "input.table",
        column_names=old.columns,
        column_count=old.width,
        names=old.names,
        mean=old.mean,
        scale=old.scale,
        categories=old.categories,
        ignored=old.ignored,
        unseen_features=old.unseen,
        is_ordered=old.ordered,
        number_formats={},
        outlier_bounds=None,
        integer_features=(),
        level_values={},
        schema=_build("input.table_schema", library=old.library, dtypes=dtypes, column_labels=None, declared_levels=()),
        notices=(),
    )


def _migrate_bag(old: _Part) -> Record:
    width = math.ceil(len(old.rarity) / _VOCABULARY_BLOCK) * _VOCABULARY_BLOCK
    return _build("input.bag_of_words", lexicon=old.lexicon, idf=old.rarity, width=width, min_relative_frequency=0.2)


def _migrate_sparse_matrix(old: _Part) -> Record:
    data, indices, indptr = old.parts
    return _build("text.sparse_matrix", data=data, indices=indices, indptr=indptr, shape=old.shape)


# Source models


def _migrate_expert(old: _Part) -> Record:
    labels = _migrate_labels(old.classes, old.scale, old.outputs)
    model = _migrate_hypothesis(old.hypothesis, old.classes is None) if old.probes is None else None
    return _build(
        "source",
        name=old.name,
        encoder=old.format,
        labels=labels,
        models=(model or _build("model.user", encoder=_add_ignored_cells(old.format), labels=labels),),
        error=old.error,
        row_count=old.rows,
        used_row_count=old.sampled,
    )


def _add_ignored_cells(encoder: Any) -> Any:
    """A user's model was given one stored cell for each ignored column, and its predictions may depend on it."""
    if not (isinstance(encoder, _Part) and encoder.samples):
        return encoder
    cells = {name: np.full(1, cell, encoder.dtypes.get(name)) for name, cell in encoder.samples.items()}
    return _build("input.filled_table", encoder=encoder, cells=cells)


def _migrate_hypothesis(old: _Part, is_regression: bool) -> Record:
    if old.class_name == "hypotheses.borrowed.Borrowed":
        padding = np.full(len(old.padding), _LOG_ZERO, np.float32)
        return _build("model.adapted", classifier=old.judge, padding_log_proba=padding)
    is_text = old.class_name == "hypotheses.wordwise.WordHypothesis"
    if is_regression:
        likelihood = _build("likelihood.regression", output_mask=np.ones(1, bool))
    else:
        likelihood = _build("likelihood.classification", output_mask=old.exists if is_text else old.offset > 0)
    shared = {"offset": old.offset, "inverse_temperature": old.confidence, "likelihood": likelihood}
    if is_text:
        return _build("model.words", weights=old.weights, **shared)
    kernel = _build("model.kernel_head", centers=old.centres, gamma=old.sharpness, weights=old.kernel_weights)
    linear = _build("model.linear_head", weights=old.linear_weights)
    heads = (linear, kernel) if old.is_linear else (kernel, linear)
    return _build("model.ridge", transform=_migrate_features(old.features), heads=heads, **shared)


def _migrate_features(old: _Part) -> Record:
    view = old.view
    descriptor = None
    if view.class_name == "hypotheses.features.ImageView":
        descriptor = _build("features.image", version=_IMAGE_DESCRIPTOR_VERSION)
        is_pixel = np.arange(len(old.centre)) < len(old.centre) - _ORIENTATION_COUNT
        scaler = _build(
            "features.affine", origin=np.float32(0), gain=np.where(is_pixel, view.pixels, view.orientations)
        )
    elif view.rooted:  # Its gain was always one.
        scaler = _build("features.root", origin=view.origin, pivot=view.pivot, smoothing=1e-4)
    else:
        scaler = _build("features.affine", origin=view.origin, gain=view.gain)
    return _build(
        "features.transform", descriptor=descriptor, scaler=scaler, mean=old.centre, gain=old.gain, axes=old.axes
    )


def _migrate_rectangle(old: _Part) -> Record:
    min_span = np.full_like(old.examples, 1e-6, np.float32)
    return _build("concept.rectangle", low=old.low, high=old.high, example_count=old.examples, min_span=min_span)


# Maps. Each function returns the anchor and the delta.


def _migrate_identity(order: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> Record:
    zeros = np.zeros(len(order), np.float32)
    return _build(
        "map.polynomial",
        order=order,
        target_mean=zeros,
        target_gain=zeros + gain,
        source_mean=zeros + shift,
        source_scale=zeros + 1,
        coefficients=np.stack([zeros, zeros + 1, zeros]),
        step_sizes=np.zeros((3, 1), np.float32),
        feature_prior=None,
    )


def _migrate_polynomial(old: _Part, delta: np.ndarray) -> tuple[Record, np.ndarray]:
    anchor = _build(
        "map.polynomial",
        order=old.order,
        target_mean=old.target.mean,
        target_gain=_invert_spread(old.target),
        source_mean=old.source.mean,
        source_scale=old.source.spread,
        coefficients=old.coefficients,
        step_sizes=np.full((3, 1), 0.2, np.float32),
        feature_prior=old.kinship,
    )
    return anchor, np.pad(delta, ((0, 3 - len(delta)), (0, 0)))


def _invert_spread(column: _Part) -> np.ndarray:
    return 1 / np.where(column.spread > 0, column.spread, np.inf)


def _migrate_reorder(old: _Part, delta: _Part) -> tuple[Record, None]:
    """A saved map was always rounded, so it is affine, with `delta.logits` as its matching."""
    decoder = np.diag(old.source.spread) if old.fill is None else old.fill * old.source.spread
    anchor = _build(
        "map.linear",
        target_mean=old.target.mean,
        encoder=_invert_spread(old.target)[:, None] * delta.logits * old.signs * np.exp(0.1 * delta.log_gain),
        decoder=decoder,
        source_mean=old.source.mean + 0.1 * delta.offset @ decoder,
        source_axes=decoder.T[:, :0],
        matrix_step_size=0.0,
        shift_step_size=0.0,
    )
    return anchor, None


def _migrate_linear(old: _Part, delta: _Part) -> tuple[Record, Record]:
    keys = "target_mean encoder decoder source_mean source_axes"
    anchor = _rename("map.linear", keys, matrix_step_size=0.5, shift_step_size=0.1)(old)
    return anchor, _rename("map.linear.delta", "matrix shift")(delta)


def _migrate_orthogonal(old: _Part, delta: _Part) -> tuple[Record, Record]:
    anchor = _rename(
        "map.orthogonal",
        "target_mean target_axes source_axes source_mean source_std=spreads",
        rotation_step_size=np.float32(0.25),
        scale_step_size=np.float32(0.1),
        shift_step_size=np.float32(0.2),
    )(old)
    return anchor, _rename("map.orthogonal.delta", "rotation=turn log_scale shift")(delta)


def _migrate_spectrum(old: _Part, delta: _Part) -> tuple[Record, Record]:
    channel_count = len(old.target_mean)
    distance = max(channel_count // 200, 1)
    neighbors = (np.arange(channel_count) + np.array([[-distance], [distance]])).clip(0, channel_count - 1)
    step_sizes = {"shift": 0.001, "stretch": 0.004, "sharpening": 0.3, "gain": 0.05, "baseline": 0.02}
    anchor = _rename(
        "map.spectrum",
        "target_mean source_mean gain shift filter",
        neighbors=neighbors.astype(np.int32),
        alignment=None,
        step_sizes=Record("map.spectrum.delta", _convert_to_float32(step_sizes)),
    )(old)
    return anchor, _rename("map.spectrum.delta", "shift stretch sharpening gain baseline")(delta)


def _migrate_warp(old: _Part, delta: _Part | None) -> tuple[Record, Record | None]:
    geometry_steps = {"angle": 0.15, "stretch": 0.07, "shift": 0.1}
    tone_steps = {"brightness": 0.03, "contrast": 0.1, "curve": 0.4, "colors": 0.1}
    anchor = _rename(
        "map.warp",
        "target source offsets matrix pivot negative",
        blur=0.35 * np.sqrt(np.maximum((old.matrix**2).sum(1) - 1, 1e-2)),
        step_sizes=Record("map.warp.step_sizes", _convert_to_float32(geometry_steps | tone_steps)),
    )(old)
    migrate_delta = _rename("map.warp.delta", "angle=turn stretch shift tone colors=colours")
    return anchor, None if delta is None else migrate_delta(delta)


def _migrate_dictionary(old: _Part, delta: _Part) -> tuple[Record, Record]:
    anchor = _rename(
        "map.dictionary",
        "column_indices=columns influence=sway keyword_indices=keywords",
        log_weight_scale=np.float32(0.2),
        keyword_scale=np.float32(0.06),
    )(old)
    return anchor, _rename("map.dictionary.delta", "log_weights=stress keyword_weights=leanings")(delta)


def _convert_to_float32(values: dict[str, float]) -> dict[str, np.float32]:
    return {key: np.float32(value) for key, value in values.items()}


# Matching networks


def _migrate_dense(old: _Part) -> Record:
    return _build("network.linear", weight=old.weight.T, bias=old.bias)


def _migrate_table_encoder(old: _Part) -> Record:
    return _build("network.perceptron", column_scales=old.spread, layers=tuple(map(_migrate_dense, old.layers)))


def _migrate_image_encoder(old: _Part) -> Record:
    # The first filter has side * side * channels inputs, with an odd side and 1 to 4 channels: only one side fits.
    input_count = len(old.filters[0].weight)
    (first_side,) = [side for side in range(3, math.isqrt(input_count) + 1, 2) if input_count / side**2 in (1, 2, 3, 4)]
    blocks = []
    for index, layer in enumerate(old.filters):
        side = 3 if index else first_side
        kernel = layer.weight.reshape(side, side, -1, len(layer.bias))
        options = {"stride": side // 2, "use_pooling": index in (1, 3), "norm_epsilon": 1e-5}
        blocks.append(_build("network.convolution_block", kernel=kernel, bias=layer.bias, **options))
    return _build("network.convolutional", blocks=tuple(blocks), projection=_migrate_dense(old.head))


def _migrate_context(old: _Part) -> Record:
    size = len(old.support_gain)
    gate_order = np.r_[: 2 * size, 3 * size : 4 * size, 2 * size : 3 * size]  # The last two gates swap.
    hidden_columns = slice(size, 2 * size)

    def migrate_cell(dense: _Part) -> Record:
        weight = dense.weight.T[gate_order]
        return _build(
            "network.lstm_cell",
            weight_ih=np.delete(weight, hidden_columns, axis=1),
            weight_hh=weight[:, hidden_columns],
            bias=dense.bias[gate_order],
        )

    return _build(
        "network.context",
        forward_cell=migrate_cell(old.forward),
        backward_cell=migrate_cell(old.backward),
        query_cell=migrate_cell(old.reader),
        support_gain=old.support_gain,
        query_gain=old.query_gain,
        attention_step_count=3,
    )


_MAP_MIGRATIONS: dict[str, Callable[[_Part, Any], tuple[Record, Any]]] = {
    "spaces.columnwise.Anchor": _migrate_polynomial,
    "spaces.dictionary.Anchor": _migrate_dictionary,
    "spaces.linear.Anchor": _migrate_linear,
    "spaces.orthogonal.Anchor": _migrate_orthogonal,
    "spaces.reorder.Anchor": _migrate_reorder,
    "spaces.spectrum.Anchor": _migrate_spectrum,
    "spaces.warp.Anchor": _migrate_warp,
}
_PARTS = {
    *_MAP_MIGRATIONS,
    "hypotheses.borrowed.Borrowed",
    "hypotheses.features.Features",
    "hypotheses.features.ImageView",
    "hypotheses.features.TableView",
    "hypotheses.kernel.KernelHypothesis",
    "hypotheses.wordwise.WordHypothesis",
    "inputs.tables.TableFormat",
    "matching.encoders.Dense",
    "selection.correction.Correction",
    "selection.predictor.Predictor",
    "selection.propagation.Neighbourhood",
    "selection.routes.Route",
    "source.expert.Expert",
    "source.expert.Scale",
    "spaces.dictionary.Delta",
    "spaces.linear.Delta",
    "spaces.orthogonal.Delta",
    "spaces.protocol.Params",
    "spaces.reorder.Delta",
    "spaces.spectrum.Delta",
    "spaces.statistics.Column",
    "spaces.warp.Delta",
}
_MIGRATIONS: dict[str, Callable[[_Part], Record]] = {
    "concepts.judge.Concepts": _rename(
        "concept.classifier", "rectangles expected_size", side_offset=1e-2, outside_probability=1e-4
    ),
    "concepts.rectangle.Rectangle": _migrate_rectangle,
    "estimators.storage.Probe": _rename("probe", "rows outputs=results"),
    "estimators.storage.Stowed": _migrate_estimator,
    "explanation.exhibit.Cloud": _rename("explanation.points", "points groups"),
    "explanation.exhibit.Exhibit": _rename(
        "explanation.plot", "loss_curve=curve group_names=groups source target=before mapped=after gallery"
    ),
    "explanation.exhibit.Gallery": _migrate_gallery,
    "explanation.intervals.Interval": _rename("explanation.interval", "low high"),
    "explanation.record.Explanation": _rename(
        "explanation",
        "source space summary details facts matches helps metaphor_share ranking epsilon source_error error "
        "target_only_error is_numeric notices plot=exhibit",
    ),
    "explanation.record.Ranked": _rename("explanation.rank", "source space probability complexity loss held_out_error"),
    "inputs.alignment.Alignment": _rename("text.alignment", "target source counts"),
    "inputs.alignment.Table": _migrate_sparse_matrix,
    "inputs.bags.BagFormat": _migrate_bag,
    "inputs.bags.GlossFormat": _rename(
        "input.translation",
        "lexicon idf=rarity source_encoder=gloss headwords translations=meanings paired_word_count=listed",
        width=_VOCABULARY_BLOCK,
        min_relative_frequency=0.2,
    ),
    "inputs.images.ImageFormat": _rename("input.image", "image_shape=given mean scale"),
    "inputs.spelling.Lexicon": _rename(
        "text.lexicon",
        "words",
        neighbor_count=4,
        min_similarity=0.15,
        similarity_exponent=3,
        version=_TOKENIZER_VERSION,
    ),
    "inputs.texts.TextFormat": _rename("input.hashed_ngrams", "idf=rarity", version=_TOKENIZER_VERSION),
    "matching.context.Context": _migrate_context,
    "matching.encoders.ImageEncoder": _migrate_image_encoder,
    "matching.encoders.TableEncoder": _migrate_table_encoder,
    "matching.encoders.TextEncoder": _rename("network.embedding_bag", "embeddings=vectors"),
    "matching.estimator.StoredNetwork": _migrate_matching_classifier,
    "matching.network.Matcher": _rename("network.matcher", "network keys labels class_count=classes"),
    "matching.network.Network": _rename(
        "network", "support_encoder query_encoder context log_inverse_temperature=log_scale"
    ),
    "metafeatures.prior.FeaturePrior": _rename("features.prior", "roots"),
    "retrieval.embedding.Embedder": _rename("retrieval.dual_encoder", "encoder=format network"),
    "retrieval.likelihood.Translator": _rename(
        "retrieval.query_likelihood",
        "alignment",
        variant_pseudocount=0.3,
        cognate_pseudocount=0.5,
        document_pseudocount=1.0,
        document_odds=2.0,
        min_collection_probability=2e-4,
    ),
    "retrieval.retriever.StoredRetriever": _rename("estimator.retriever", "settings model"),
    "spaces.spectrum.Filter": _rename("map.spectrum.filter", "center=centre encoder decoder", passthrough=None),
    "spaces.warp.Look": _rename("map.warp.statistics", "low high background centroid radius"),
}
