"""`jmeta explain`."""

__lazy_modules__ = ["jmeta.serialization"]

from pathlib import Path

from jmeta.cli.execution import logger
from jmeta.cli.outputs import print_json, validate_outputs
from jmeta.serialization import load_predictor


def run_explain(model: Path, /, *, report: Path | None = None, json: bool = False) -> None:
    """Print how a saved model's target relates to its source, and how far to trust the model.

    Args:
        model: The file that jmeta train --out wrote.
        report: Write a page with pictures of the metaphor to this HTML file.
        json: Print the explanation as JSON.
    """
    validate_outputs([report], [model])
    explanation = load_predictor(model).explanation
    if report:
        explanation.save_report(report)
        logger.info("Wrote the report %s", report)
    if json:
        print_json(explanation.to_dict())
    else:
        print(explanation)
