"""`jmeta train`."""

__lazy_modules__ = ["jmeta.cli.digits", "jmeta.cli.fitting"]

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter
from cyclopts.types import NonNegativeInt, UInt32

import jmeta
from jmeta.cli.digits import fit_digits
from jmeta.cli.execution import logger
from jmeta.cli.fitting import DataOptions, fit_files
from jmeta.cli.options import DecimalOption, EncoderOption, NamesOption, SpellingOption
from jmeta.cli.outputs import print_json, validate_outputs

DATA, SEARCH, OUTPUT = (Parameter(group=Group.create_ordered(name)) for name in ("Data", "Search", "Output"))


def run_train(
    *,
    source: Annotated[tuple[Path, ...], DATA, Parameter(show_default=False)] = (),
    target: Annotated[Path | None, DATA] = None,
    label: Annotated[NamesOption, DATA] = (),
    target_label: Annotated[NamesOption, DATA] = (),
    source_label: Annotated[NamesOption, DATA] = (),
    unlabeled: Annotated[Path | None, DATA] = None,
    pairs: Annotated[tuple[Path, Path] | None, DATA, Parameter(metavar="TARGET SOURCE")] = None,
    keep: Annotated[NamesOption, DATA] = (),
    drop: Annotated[NamesOption, DATA] = (),
    kind: Annotated[Literal["signals"] | None, DATA] = None,
    encoder: Annotated[EncoderOption, DATA] = None,
    decimal: Annotated[DecimalOption, DATA] = None,
    label_spelling: Annotated[SpellingOption, DATA] = None,
    spaces: Annotated[str, SEARCH] = "auto",
    column_map: Annotated[NamesOption, SEARCH, Parameter(metavar="NEW=OLD")] = (),
    labels: Annotated[Literal["shared", "match"] | None, SEARCH] = None,
    regression: Annotated[bool, SEARCH] = False,
    steps: Annotated[NonNegativeInt | None, SEARCH] = None,
    seed: Annotated[UInt32, SEARCH] = 0,
    out: Annotated[Path | None, OUTPUT] = None,
    report: Annotated[Path | None, OUTPUT] = None,
    json: Annotated[bool, OUTPUT] = False,
) -> None:
    """Find a metaphor from a target with few or no labels to a source. Without files, run an example on digits.

    Args:
        source: Many labeled rows: CSV, TSV, xlsx, Parquet, npz, or a subdirectory for each class. It may repeat.
        target: The new rows, in any of those forms. Labels may be empty, and the label column may be absent.
        label: The column to predict. Repeat it for several numbers. Directories and npz files need none.
        target_label: That column's name in the target, if it differs.
        source_label: Its name in the source. Give one for each --source, in order.
        unlabeled: More target rows, without labels.
        pairs: Two files with the same samples, as each side measures them, paired by ID or else by position.
        keep: Use this column even if it looks like an ID, a date or a constant. It may repeat.
        drop: Leave this column out, in every file that has it. It may repeat.
        kind: With signals, rows are (time, channels) windows: an npz file, or directories of one CSV a window.
        encoder: A pretrained encoder for texts or images: a model's hub name, or a directory.
        decimal: The decimal mark, "." or ",", for files in which 1.234 could be read both ways.
        label_spelling: Whether labels that differ only in case or number format are distinct (exact) or one (merge).
        spaces: Metaphor spaces to try, with commas between them, such as scale,reorder.
        column_map: Match the target's column NEW with the source's column OLD. NEW= forbids any match. It may repeat.
        labels: Treat labels as classes. With shared, equal labels mean the same class; match searches for the pairing.
        regression: Treat labels as numbers. A label with a fraction implies it.
        steps: How many steps the search takes. With 0, the best start is kept.
        seed: Runs with the same seed give the same model.
        out: Save the model in this file, for jmeta predict.
        report: Write a page with pictures of the metaphor to this HTML file.
        json: Print the result as JSON.
    """
    if regression and labels:
        raise ValueError("--labels is for classes and --regression for numbers. Give one of them.")
    validate_outputs([out, report], [*source, target, unlabeled, *(pairs or ())])
    settings: dict[str, Any] = {"column_map": _parse_column_map(column_map), "spaces": _parse_spaces(spaces)}
    settings |= {"random_state": seed} | ({} if steps is None else {"steps": steps})
    options = DataOptions(
        source=source,
        target=target,
        label=label,
        target_label=target_label,
        source_label=source_label,
        unlabeled=unlabeled,
        pairs=pairs,
        keep=keep,
        drop=drop,
        kind=kind,
        encoder=encoder,
        decimal=decimal,
        label_spelling=label_spelling,
        labels=labels,
        regression=regression,
    )
    model, errors = (fit_files(options, settings), None) if any(options) or column_map else fit_digits(settings)
    explanation = model.explain()
    if out:
        model.save(out)
        logger.info("Saved the model as %s", out)
    if report:
        explanation.save_report(report)
        logger.info("Wrote the report %s", report)
    if json:
        print_json(explanation.to_dict() | ({"held_out": errors._asdict()} if errors else {}))
    else:
        print(*filter(None, (explanation, errors)), sep="\n\n")


def _parse_spaces(text: str) -> str | list[str]:
    names = text.replace(",", " ").split()
    if names == ["auto"]:
        return "auto"
    if not names or not jmeta.SPACES.keys() >= set(names):
        raise ValueError(f"--spaces takes auto, or some of {','.join(jmeta.SPACES)}, but not {text!r}.")
    return names


def _parse_column_map(entries: tuple[str, ...]) -> dict[str, str | None] | None:
    column_map: dict[str, str | None] = {}
    for entry in entries:
        new, separator, old = (part.strip() for part in entry.rpartition("="))  # As in "Sex (1=M)=sex".
        if not (new and separator):
            raise ValueError(f"--column-map takes NEW=OLD, or NEW= for no match, not {entry!r}.")
        if new in column_map:
            raise ValueError(f"--column-map names the column {new!r} twice.")
        column_map[new] = old or None
    return column_map or None
