"""Reading tables, arrays and directories from users' files, and writing CSV."""

from jmeta.files.columns import as_texts, holds_texts
from jmeta.files.dataset import Dataset
from jmeta.files.labels import unify_labels
from jmeta.files.reading import read_rows
from jmeta.files.writing import write_csv

__all__ = ["Dataset", "as_texts", "holds_texts", "read_rows", "unify_labels", "write_csv"]
