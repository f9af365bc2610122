"""`jmeta evaluate`."""

__lazy_modules__ = ["jmeta.cli.models", "jmeta.evaluation", "jmeta.files.arrays", "jmeta.files.tables"]

from pathlib import Path

from jmeta.cli.execution import prefix_errors
from jmeta.cli.models import SavedModel
from jmeta.cli.options import DecimalOption, EncoderOption, NamesOption, SpellingOption
from jmeta.cli.outputs import print_json
from jmeta.evaluation import evaluate
from jmeta.files.arrays import DEFAULT_LABEL
from jmeta.files.tables import TABLE_SUFFIXES


def run_evaluate(
    model: Path,
    labeled: Path,
    /,
    *,
    label: NamesOption = (),
    label_spelling: SpellingOption = None,
    decimal: DecimalOption = None,
    encoder: EncoderOption = None,
    json: bool = False,
) -> None:
    """Measure a saved model's error on labeled rows that it was not fitted on.

    Args:
        model: The file that jmeta train --out wrote.
        labeled: A file or a directory, like the target. Rows with an empty label are skipped.
        label: The column with the true labels. Repeat it as in training. Directories and npz files need none.
        label_spelling: Whether labels that differ only in case or number format are distinct (exact) or one (merge).
        decimal: The decimal mark, "." or ",", for a file in which 1.234 could be read both ways.
        encoder: The model's pretrained encoder, if it is a directory or has to be downloaded.
        json: Print the result as JSON.
    """
    if not label and labeled.suffix.lower() in TABLE_SUFFIXES:
        raise ValueError(f"--label is missing. Give it the name of the column of true labels in {labeled}.")
    saved = SavedModel(model, encoder)
    dataset = saved.read_rows(labeled, decimal, label or (DEFAULT_LABEL,), label_spelling)
    with prefix_errors(labeled):
        evaluation = evaluate(saved, dataset.rows, dataset.labels)
    if json:
        print_json(evaluation.to_dict())
    else:
        print(evaluation)
