"""Result tables, as files and in the manual."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from jmeta.sweeps.summary import format_table

REPOSITORY = Path(__file__).resolve().parent.parent
DEFAULT_OUT = Path("results")
TABLE_BLOCK = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- /table -->", re.DOTALL)


def require_data(data: Path | None) -> Path:
    """Return the value of `--data`, or exit with a message if it is missing or not a directory."""
    if data is None:
        raise SystemExit("Give --data DIR, or --quick.")
    if not data.is_dir():
        raise SystemExit(f"--data must be a directory as in docs/datasets.md, but {data} is not a directory.")
    return data


def write_table(name: str, caption: str, table: pl.DataFrame, out: Path) -> None:
    """Print `table` under its caption, and write both to NAME.md in the directory `out`."""
    cells = table.with_columns(pl.selectors.float().round_sig_figs(3)).cast(pl.String).fill_null("")
    text = f"{caption}\n\n{format_table(cells)}\n"
    print(text, flush=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{name}.md").write_text(text, encoding="utf-8")


@contextmanager
def track_results(out: Path, update_docs: bool) -> Iterator[None]:
    """If `update_docs` is set, copy to the manual the tables and pictures that the block writes to `out`."""
    start_time = time.time()
    yield
    if update_docs:
        copy_results([path for path in out.iterdir() if path.stat().st_mtime >= start_time], REPOSITORY / "docs")


def copy_results(paths: list[Path], docs_directory: Path) -> None:
    """Put each NAME.md between its markers in the pages, and replace the pictures that the manual already has."""
    tables = {path.stem: path.read_text("utf-8") for path in paths if path.suffix == ".md"}

    def fill_block(block: re.Match[str]) -> str:
        name = block[1]
        return f"<!-- table: {name} -->\n{tables[name]}\n<!-- /table -->" if name in tables else block[0]

    for page in sorted(docs_directory.glob("*.md")):
        text = page.read_text("utf-8")
        if (updated := TABLE_BLOCK.sub(fill_block, text)) != text:
            page.write_text(updated, encoding="utf-8")
            print(f"Updated {page}")
    for path in paths:
        if (picture := docs_directory / "pictures" / path.name).exists():
            shutil.copyfile(path, picture)
            print(f"Updated {picture}")
