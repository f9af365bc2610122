"""The built-in spaces, and which of them suit a pair of encoders."""

from collections.abc import Sequence
from typing import Any

from jmeta.inputs.base import InputEncoder
from jmeta.inputs.images import ImageEncoder
from jmeta.inputs.pretrained import PretrainedEncoder, have_same_model
from jmeta.inputs.tables import TableEncoder
from jmeta.spaces.axes import AXES
from jmeta.spaces.base import Space
from jmeta.spaces.channels import CHANNELS
from jmeta.spaces.dictionary import DICTIONARY
from jmeta.spaces.identity import IDENTITY
from jmeta.spaces.linear import LINEAR
from jmeta.spaces.orthogonal import ORTHOGONAL
from jmeta.spaces.quadratic import QUADRATIC
from jmeta.spaces.reorder import REORDER, is_too_wide
from jmeta.spaces.ring import RING
from jmeta.spaces.scale import SCALE
from jmeta.spaces.spectrum import SPECTRUM
from jmeta.spaces.tempo import TEMPO
from jmeta.spaces.warp import GEOMETRIC, WARP

TABLE_SPACES = IDENTITY, SCALE, QUADRATIC, REORDER, ORTHOGONAL, LINEAR
SIGNAL_SPACES = RING, AXES, CHANNELS, TEMPO
SPACES = {space.name: space for space in (*TABLE_SPACES, GEOMETRIC, WARP, SPECTRUM, DICTIONARY, *SIGNAL_SPACES)}

type SpaceSetting = str | Space | Sequence[str | Space]


def is_built_in(space: Space) -> bool:
    """Return whether a model file can rebuild `space` from its parameters alone."""
    return SPACES.get(space.name) == space


def resolve_spaces(setting: SpaceSetting) -> tuple[Space, ...]:
    """Return the spaces of the estimators' `spaces` setting, and none for "auto"."""
    if isinstance(setting, str) and setting == "auto":
        return ()
    entries = [setting] if isinstance(setting, Space) or not isinstance(setting, list | tuple) else setting
    for entry in entries or [setting]:
        if not (isinstance(entry, Space) or (isinstance(entry, str) and entry in SPACES)):
            raise ValueError(f'spaces must be "auto", a jmeta.Space, or some of {list(SPACES)}, not {entry!r}.')
    return tuple(dict.fromkeys(SPACES[entry] if isinstance(entry, str) else entry for entry in entries))  # type: ignore[misc]


def get_encoder_view(space: Space, encoder: InputEncoder) -> Any:
    """Return `encoder` as `space` sees it. A space that flattens rows sees images and embeddings as tables."""
    return encoder.table_view if space.flattens and isinstance(encoder, ImageEncoder | PretrainedEncoder) else encoder


def select_spaces(
    requested: tuple[Space, ...], target: InputEncoder, source: InputEncoder, has_labels: bool
) -> tuple[tuple[Space, ...], list[str]]:
    """Return the `requested` spaces, or else the automatic ones, that suit the data, and why others do not."""
    selected, reasons = [], []
    for space in requested or SPACES.values():
        if reason := _find_objection(space, target, source, has_labels):
            reasons.append(f"{space.name!r} does not suit this data: {reason}")
        elif requested or _is_promising(space, target, source):
            selected.append(space)
    # Without labels, no other space can relate wide tables with different columns.
    needs_wide_match = not (selected or requested) and is_too_wide(target, source)
    if needs_wide_match and not _find_objection(REORDER, target, source, has_labels):
        selected.append(REORDER)
    return tuple(selected), reasons


def _find_objection(space: Space, target: InputEncoder, source: InputEncoder, has_labels: bool) -> str | None:
    flat_types = TableEncoder | ImageEncoder | PretrainedEncoder
    if space.flattens and not all(isinstance(side, flat_types) for side in (target, source)):
        return "it maps only tables, images and embeddings"
    if space.needs_labels and not has_labels:
        return "it cannot be identified without labeled rows or pairs"
    if space.unfit is None:
        return None
    return space.unfit(get_encoder_view(space, target), get_encoder_view(space, source))


def _is_promising(space: Space, target: InputEncoder, source: InputEncoder) -> bool:
    if isinstance(target, PretrainedEncoder) and isinstance(source, PretrainedEncoder):
        return space in ((IDENTITY,) if have_same_model(target, source) else (ORTHOGONAL, LINEAR))
    if isinstance(target, PretrainedEncoder) or isinstance(source, PretrainedEncoder):
        return space in (IDENTITY, ORTHOGONAL, LINEAR)  # The table may hold vectors of the same model.
    if (
        space.flattens
        and space is not IDENTITY
        and isinstance(target, ImageEncoder)
        and isinstance(source, ImageEncoder)
    ):
        return False  # A warp is far likelier.
    return space.promising is None or space.promising(get_encoder_view(space, target), get_encoder_view(space, source))
