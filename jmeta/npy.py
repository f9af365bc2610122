"""Reading NumPy's npy format from untrusted files."""

import io
import lzma
import math
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

# What `zipfile` raises for a damaged archive. RuntimeError: the encryption flag, or an unknown compression method.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_CHUNK_BYTES = 2**20
_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after it has read the header.


def read_array(member: IO[bytes], size: int) -> np.ndarray:
    """Read one npy array, allocating memory only for data that is present.

    Args:
        member: A binary file or zip member, positioned at its start. It is read to its end, so `zipfile` verifies
            the checksum.
        size: The length of `member` in bytes, such as `ZipInfo.file_size`.

    Returns:
        The array, which is writable.

    Raises:
        ValueError: If the header is invalid, the dtype needs pickle, or the declared shape does not match `size`.
    """
    shape, is_fortran_order, dtype = _read_header(member)
    if dtype.hasobject:
        raise ValueError("the array holds Python objects, which are not read because they are pickled")
    data_size = size - member.tell()
    if min((*shape, 0)) < 0 or dtype.itemsize == 0 or math.prod(shape) * dtype.itemsize != data_size:
        raise ValueError(f"the array declares shape {shape} and dtype {dtype}, but has {data_size:,} bytes of data")
    data = bytearray()
    while len(data) <= data_size and (chunk := member.read(_CHUNK_BYTES)):
        data += chunk
    if len(data) != data_size:
        raise ValueError(f"the array should have {data_size:,} bytes of data, but has {len(data):,}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran_order else "C")


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major_version, _ = npy_format.read_magic(member)
    if major_version not in (1, 2):
        raise ValueError(f"npy format version {major_version} is not supported")
    length_field = member.read(2 * major_version)
    header_size = int.from_bytes(length_field, "little")
    if header_size > _MAX_HEADER_BYTES:
        raise ValueError(f"the array's header has {header_size:,} bytes, and the limit is {_MAX_HEADER_BYTES:,}")
    parse_header = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
    try:
        return parse_header(io.BytesIO(length_field + member.read(header_size)))
    except (SyntaxError, TypeError, LookupError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise ValueError("the array's header is invalid") from error  # MemoryError: the parser's nesting limit.
