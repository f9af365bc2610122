"""The table of records that a model file can hold.

Tags and keys are the file format, and never change once released. To rename a module, class or field, edit its row:
a key whose attribute has another name is written `key=attribute`. To add, remove or redefine a key, add a new tag or
format version, and migrate the old data.
"""

from typing import NamedTuple

USER_TUPLE_TAG = "user.named_tuple"  # A user's own NamedTuple, which is read back as a plain one with the same fields.
VERSION_KEY = "version"


class Schema(NamedTuple):
    """How one class is stored. Paths are `module:name`, and are imported only when a file holds the tag.

    Attributes:
        tag: The stable name of the record.
        class_path: The class.
        keys: The stable keys, separated by spaces.
        constructor_path: The function that takes the attributes as keywords, if the class itself does not.
        version_path: The version string of a procedure that the record depends on. It is stored under `VERSION_KEY`,
            and must be equal when the file is read.
        omitted: Attributes that hold the user's code. They are not stored, and are None when the file is read.
    """

    tag: str
    class_path: str
    keys: str
    constructor_path: str | None = None
    version_path: str | None = None
    omitted: tuple[str, ...] = ()

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute name for each stored key."""
        return {item.partition("=")[0]: item.rpartition("=")[2] for item in self.keys.split()}


_TOKENIZER_VERSION = "jmeta.text.tokens:TOKENIZER_VERSION"

SCHEMAS = (
    # Estimators
    Schema(
        "estimator.metaphor",
        "jmeta.serialization.estimators:SavedEstimator",
        "settings predictor explanation space_probes model_probes",
    ),
    Schema(
        "estimator.matching",
        "jmeta.matching.estimator:SavedMatchingClassifier",
        "settings encoder matcher classes loss_curve",
    ),
    Schema("estimator.retriever", "jmeta.retrieval.retriever:SavedRetriever", "settings model"),
    Schema("probe", "jmeta.serialization.user_parts:Probe", "rows outputs"),
    # Prediction
    Schema(
        "predictor",
        "jmeta.prediction.predictor:Predictor",
        "encoder labels metaphors mixing blend novelty drift error_quantiles",
    ),
    Schema("novelty", "jmeta.prediction.novelty:NoveltyModel", "target source prior"),
    Schema("novelty.detector", "jmeta.prediction.novelty:NoveltyDetector", "density novel_limits far_limits decay"),
    Schema(
        "novelty.density",
        "jmeta.prediction.novelty:RowDensity",
        "mean upper_gain lower_gain gain max_deviation axes origin magnitude_weights magnitude_floor",
    ),
    Schema("drift", "jmeta.prediction.drift:DriftDetector", "names features origin center tolerance sampling_margin"),
    Schema("error_quantiles", "jmeta.prediction.intervals:ErrorQuantiles", "coverages half_widths prior_half_widths"),
    Schema(
        "metaphor",
        "jmeta.prediction.metaphor:FittedMetaphor",
        "space_name params flattens source source_index output_mapping max_output",
        omitted=("user_space",),
    ),
    Schema("blend", "jmeta.prediction.predictor:Blend", "residual graph inverse_temperature"),
    Schema(
        "blend.residual",
        "jmeta.prediction.residual:ResidualGP",
        "transforms rows duals offset gammas amplitudes bias_variance",
    ),
    Schema(
        "blend.graph",
        "jmeta.prediction.graph:LabelGraph",
        "feature_weights nodes node_scores own_share neighbor_share head_weights class_bias neighbor_count decay",
    ),
    # Explanations
    Schema(
        "explanation",
        "jmeta.explanation.presentation:Explanation",
        "source space summary details facts matches helps metaphor_share ranking epsilon source_error error "
        "target_only_error is_numeric notices mode plot",
    ),
    Schema(
        "explanation.rank",
        "jmeta.explanation.record:RankingEntry",
        "source space probability complexity loss held_out_error",
    ),
    Schema("explanation.interval", "jmeta.explanation.record:Interval", "low high"),
    Schema(
        "explanation.plot", "jmeta.explanation.record:PlotData", "loss_curve group_names source target mapped gallery"
    ),
    Schema("explanation.points", "jmeta.explanation.record:PointCloud", "points groups"),
    Schema("explanation.gallery", "jmeta.explanation.record:Gallery", "column_titles rows caption"),
    Schema("explanation.gallery_row", "jmeta.explanation.record:GalleryRow", "title cells legend"),
    Schema("explanation.line_chart", "jmeta.explanation.record:LineChart", "series low high"),
    # Inputs and labels
    Schema(
        "input.table",
        "jmeta.inputs.tables:TableEncoder",
        "column_names column_count names mean scale categories ignored unseen_features is_ordered number_formats "
        "outlier_bounds integer_features level_values schema notices",
    ),
    Schema("input.table_schema", "jmeta.inputs.dtypes:TableSchema", "library dtypes column_labels declared_levels"),
    Schema("input.filled_table", "jmeta.serialization.filled_table:FilledTableEncoder", "encoder cells"),
    Schema("input.number_format", "jmeta.inputs.text_column:NumberFormat", "decimal unit"),
    Schema("input.image", "jmeta.inputs.images:ImageEncoder", "image_shape mean scale"),
    Schema("input.pretrained", "jmeta.inputs.pretrained:PretrainedEncoder", "model mean scale"),
    Schema(
        "input.embedding_model",
        "jmeta.inputs.embedding:EmbeddingModel",
        "name revision row_type probe_outputs",
        version_path="jmeta.inputs.embedding:PROBE_VERSION",
        omitted=("function",),
    ),
    Schema("input.row_type", "jmeta.inputs.embedding:RowType", "modality shape dtype"),
    Schema("input.signal", "jmeta.inputs.signals:SignalEncoder", "window_shape mean scale channel_scales"),
    Schema("input.bag_of_words", "jmeta.inputs.texts:BagOfWordsEncoder", "lexicon idf width min_relative_frequency"),
    Schema("input.hashed_ngrams", "jmeta.inputs.texts:HashedNgramEncoder", "idf", version_path=_TOKENIZER_VERSION),
    Schema(
        "input.translation",
        "jmeta.text.translation:TranslationEncoder",
        "lexicon idf width min_relative_frequency source_encoder headwords translations paired_word_count",
    ),
    Schema("labels.classes", "jmeta.labels:ClassEncoder", "classes output_count"),
    Schema("labels.values", "jmeta.labels:ValueEncoder", "mean scale band_edges"),
    Schema("labels.mapping", "jmeta.labels:OutputMapping", "matrix offset"),
    Schema("likelihood.classification", "jmeta.likelihoods:Classification", "output_mask"),
    Schema("likelihood.regression", "jmeta.likelihoods:Regression", "output_mask"),
    # Text
    Schema(
        "text.lexicon",
        "jmeta.text.lexicon:Lexicon",
        "words neighbor_count min_similarity similarity_exponent",
        version_path=_TOKENIZER_VERSION,
    ),
    Schema("text.sparse_matrix", "jmeta.text.sparse:SparseMatrix", "data indices indptr shape"),
    Schema("text.alignment", "jmeta.text.alignment:WordAlignment", "target source counts"),
    # Features
    Schema("features.transform", "jmeta.features.base:FeatureTransform", "descriptor scaler mean gain axes"),
    Schema("features.affine", "jmeta.features.base:AffineScaler", "origin gain"),
    Schema("features.whitening", "jmeta.features.base:WhiteningScaler", "origin gain axes"),
    Schema("features.root", "jmeta.features.base:RootScaler", "origin pivot smoothing"),
    Schema("features.prior", "jmeta.features.prior:FeaturePrior", "roots"),
    Schema(
        "features.image",
        "jmeta.features.images:ImageDescriptor",
        "",
        version_path="jmeta.features.images:DESCRIPTOR_VERSION",
    ),
    Schema(
        "features.signal",
        "jmeta.features.signals:SignalDescriptor",
        "channel_gains cosines bands gravity_weights origin",
        version_path="jmeta.features.signals:DESCRIPTOR_VERSION",
    ),
    # Source models
    Schema("source", "jmeta.source.model:SourceModel", "name encoder labels models error row_count used_row_count"),
    Schema(
        "model.ridge", "jmeta.source.models.ridge:RidgeModel", "transform heads offset inverse_temperature likelihood"
    ),
    Schema("model.linear_head", "jmeta.source.models.ridge:LinearHead", "weights"),
    Schema("model.kernel_head", "jmeta.source.models.ridge:KernelHead", "centers gamma weights"),
    Schema(
        "model.trees",
        "jmeta.source.models.trees:TreeEnsemble",
        "roots features thresholds children values offset depth has_logits",
    ),
    Schema("model.words", "jmeta.source.models.words:WordModel", "weights offset inverse_temperature likelihood"),
    Schema("model.user", "jmeta.source.models.user:UserModel", "encoder labels", omitted=("estimator",)),
    Schema("model.adapted", "jmeta.source.models.adapted:AdaptedModel", "classifier padding_log_proba"),
    Schema("concept.rectangle", "jmeta.concepts.rectangle:Rectangle", "low high example_count min_span"),
    Schema(
        "concept.classifier",
        "jmeta.concepts.rectangle_classifier:RectangleClassifier",
        "rectangles expected_size side_offset outside_probability",
    ),
    # Maps
    Schema("map", "jmeta.spaces.base:Params", "anchor delta"),
    Schema(
        "map.polynomial",
        "jmeta.spaces.polynomial:PolynomialMap",
        "order target_mean target_gain source_mean source_scale coefficients step_sizes feature_prior",
    ),
    Schema(
        "map.linear",
        "jmeta.spaces.linear:LinearMap",
        "target_mean encoder decoder source_mean source_axes matrix_step_size shift_step_size",
    ),
    Schema("map.linear.delta", "jmeta.spaces.linear:LinearDelta", "matrix shift"),
    Schema(
        "map.orthogonal",
        "jmeta.spaces.orthogonal:OrthogonalMap",
        "target_mean target_axes source_axes source_mean source_std rotation_step_size scale_step_size shift_step_size",
    ),
    Schema(
        "map.paired",
        "jmeta.spaces.paired:PairedMap",
        "target_mean encoder decoder source_mean identity_gain similarity",
    ),
    Schema("map.orthogonal.delta", "jmeta.spaces.orthogonal:OrthogonalDelta", "rotation log_scale shift"),
    Schema(
        "map.spectrum",
        "jmeta.spaces.spectrum:SpectrumMap",
        "target_mean source_mean gain shift neighbors step_sizes filter alignment",
    ),
    Schema("map.spectrum.delta", "jmeta.spaces.spectrum:SpectrumDelta", "shift stretch sharpening gain baseline"),
    Schema("map.spectrum.filter", "jmeta.spaces.spectrum_filter:WienerFilter", "center encoder decoder passthrough"),
    Schema("map.spectrum.alignment", "jmeta.spaces.spectrum_alignment:ChannelAlignment", "grid coverage conversion"),
    Schema("map.spectrum.absorbance", "jmeta.spaces.spectrum_alignment:ToAbsorbance", "mean scale gain floor"),
    Schema("map.spectrum.transmittance", "jmeta.spaces.spectrum_alignment:ToTransmittance", "mean scale gain limit"),
    Schema("map.warp", "jmeta.spaces.warp:WarpMap", "target source offsets matrix pivot negative blur step_sizes"),
    Schema("map.warp.delta", "jmeta.spaces.warp:WarpDelta", "angle stretch shift tone colors"),
    Schema(
        "map.warp.step_sizes", "jmeta.spaces.warp:WarpStepSizes", "angle stretch shift brightness contrast curve colors"
    ),
    Schema("map.warp.statistics", "jmeta.spaces.warp:ImageStatistics", "low high background centroid radius"),
    Schema(
        "map.columns",
        "jmeta.columns.mapping:ColumnMap",
        "curves rules imputation matches runners_up probabilities is_matched confidence",
    ),
    Schema(
        "map.columns.curves",
        "jmeta.columns.mapping:CurveParams",
        "features is_used zero_is_missing is_conversion input_kinds output_kinds input_gains input_offsets "
        "input_floors gains offsets output_gains output_offsets pivots steps",
    ),
    Schema("map.columns.rules", "jmeta.columns.mapping:LevelRules", "features bounds zero_is_missing values outputs"),
    Schema(
        "map.dictionary",
        "jmeta.spaces.dictionary:DictionaryMap",
        "column_indices influence keyword_indices log_weight_scale keyword_scale",
    ),
    Schema("map.dictionary.delta", "jmeta.spaces.dictionary:DictionaryDelta", "log_weights keyword_weights"),
    Schema("map.resampler", "jmeta.spaces.signals:Resampler", "offsets rate lobe_count"),
    Schema(
        "map.axes",
        "jmeta.spaces.axes:AxesMap",
        "rotation gains target_origin source_origin resampler cayley_step gain_step",
    ),
    Schema("map.axes.delta", "jmeta.spaces.axes:AxesDelta", "rotation log_gains"),
    Schema("map.channels", "jmeta.spaces.channels:ChannelMap", "order gains offset resampler"),
    Schema(
        "map.ring",
        "jmeta.spaces.ring:RingMap",
        "positions turn repair gain resampler turn_step gain_step variance_floor",
    ),
    Schema("map.ring.delta", "jmeta.spaces.ring:RingDelta", "turn log_gains"),
    Schema("map.tempo", "jmeta.spaces.tempo:TempoMap", "resampler gains offset rate_step"),
    # Matching networks and retrieval
    Schema(
        "network", "jmeta.matching.network:Network", "support_encoder query_encoder context log_inverse_temperature"
    ),
    Schema("network.matcher", "jmeta.matching.network:Matcher", "network keys labels class_count"),
    Schema(
        "network.context",
        "jmeta.matching.context:FullContextEmbedding",
        "forward_cell backward_cell query_cell support_gain query_gain attention_step_count",
    ),
    Schema("network.convolutional", "jmeta.matching.encoders:ConvEncoder", "blocks projection"),
    Schema(
        "network.convolution_block", "jmeta.matching.encoders:ConvBlock", "kernel bias stride use_pooling norm_epsilon"
    ),
    Schema("network.perceptron", "jmeta.matching.encoders:MLPEncoder", "column_scales layers"),
    Schema("network.embedding_bag", "jmeta.matching.encoders:EmbeddingBagEncoder", "embeddings"),
    Schema("network.linear", "equinox.nn:Linear", "weight bias", "jmeta.matching.layers:build_linear"),
    Schema(
        "network.lstm_cell", "equinox.nn:LSTMCell", "weight_ih weight_hh bias", "jmeta.matching.layers:build_lstm_cell"
    ),
    Schema(
        "retrieval.query_likelihood",
        "jmeta.retrieval.query_likelihood:QueryLikelihoodModel",
        "alignment variant_pseudocount cognate_pseudocount document_pseudocount document_odds "
        "min_collection_probability",
    ),
    Schema("retrieval.pretrained", "jmeta.retrieval.pretrained:PretrainedRetrievalModel", "model"),
    Schema("retrieval.dual_encoder", "jmeta.retrieval.dual_encoder:DualEncoderModel", "encoder network"),
)
