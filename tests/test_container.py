"""The model file's parser on valid, damaged and hostile input, and atomic output."""

import datetime
import io
import json
import os
import stat
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmeta
from jmeta.atomic import open_atomic
from jmeta.features.images import ImageDescriptor
from jmeta.labels import OutputMapping
from jmeta.npy import read_array
from jmeta.serialization import SavedEstimator, load_record, save_record
from jmeta.serialization.container import FORMAT_VERSION, MANIFEST_NAME
from jmeta.spaces.base import Description

VERSION_1_PATH = Path(__file__).parent / "fixtures" / "v1-blend-graph.jmeta"
DAMAGE_MESSAGE = "not a jmeta model file, or it is cut off or damaged"
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
JSON_VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["record", "array", "scalar", "objects", "tuple", "dict", "date"]), inner)
    ),
    max_leaves=4,
)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and devices")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("containers")


@pytest.fixture(scope="module", params=[1, 2], ids=["version_1", "version_2"])
def model_path(request, directory):
    if request.param == 1:
        return VERSION_1_PATH
    jmeta.load(VERSION_1_PATH).save(directory / "version_2.jmeta")
    return directory / "version_2.jmeta"


def write_archive(path, manifest, members=None, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr(MANIFEST_NAME, manifest if isinstance(manifest, str) else json.dumps(manifest))
        for name, contents in (members or {}).items():
            archive.writestr(name, contents)
    return path


def build_npy_header(shape, dtype="<f8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def list_slots(node):
    """Return the parent and key of every value in a JSON tree."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]


@given(
    st.recursive(
        SCALARS | st.binary() | st.dates() | st.just(datetime.datetime(2020, 1, 2, 3, 4)) | st.just(Decimal("1.10")),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_round_trip(directory, value):
    save_record(directory / "value", value)
    assert repr(load_record(directory / "value")) == repr(value)


def test_arrays_round_trip(tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    objects = np.array([["a", 1], [None, datetime.date(2020, 1, 2)]], object)
    values = [matrix, matrix.T, matrix[:0], np.array(True), np.float32(0.5), np.array(["é", ""]), objects]
    save_record(tmp_path / "arrays", values)
    assert repr(load_record(tmp_path / "arrays")) == repr(values)


def test_shared_array_is_stored_once(tmp_path):
    save_record(tmp_path / "arrays", [np.arange(5)] * 3)
    with zipfile.ZipFile(tmp_path / "arrays") as archive:
        assert archive.namelist() == [MANIFEST_NAME, "0.npy"]


@pytest.mark.parametrize("value", [object(), Description("no tag")])
def test_unsupported_value_is_rejected_before_writing(value, tmp_path):
    with pytest.raises(TypeError, match="A model file cannot hold"):
        save_record(tmp_path / "value", [value])
    assert not list(tmp_path.iterdir())


@settings(max_examples=30)
@given(seed=st.integers(0))
def test_flipped_bit_raises_value_error_or_changes_nothing(model_path, directory, seed):
    contents = bytearray(model_path.read_bytes())
    rng = np.random.default_rng(seed)
    contents[rng.integers(len(contents))] ^= 1 << int(rng.integers(8))
    (directory / "flipped").write_bytes(contents)
    try:
        model = jmeta.load(directory / "flipped")
    except ValueError:
        return
    x = np.arange(10.0).reshape(2, 5)
    np.testing.assert_array_equal(model.predict_proba(x), jmeta.load(model_path).predict_proba(x))


@settings(max_examples=60)
@given(data=st.data())
def test_mutated_manifest_raises_only_value_error(model_path, directory, data):
    with zipfile.ZipFile(model_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop(MANIFEST_NAME))
    slots = list_slots(manifest)
    parent, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    if data.draw(st.booleans()):
        del parent[key]
    else:
        parent[key] = data.draw(JSON_VALUES)
    with suppress(ValueError):
        jmeta.load(write_archive(directory / "mutated", manifest, members, zipfile.ZIP_STORED))


def test_truncated_and_foreign_files_are_named(model_path, tmp_path):
    contents, path = model_path.read_bytes(), tmp_path / "bad.jmeta"
    middle = len(contents) // 2
    for bad in (b"", contents[:middle], contents[:middle] + bytes(200) + contents[middle + 200 :], b"a,b\n1,2\n"):
        path.write_bytes(bad)
        with pytest.raises(ValueError, match=f"bad.jmeta is {DAMAGE_MESSAGE}"):
            jmeta.load(path)
    with pytest.raises(FileNotFoundError):
        jmeta.load(tmp_path / "absent.jmeta")


@pytest.mark.parametrize(
    ("version", "value", "message"),
    [
        (FORMAT_VERSION + 1, None, "newer than this jmeta reads. Upgrade"),
        (2, {"record": ["map.future", {}]}, "tag 'map.future', which this jmeta does not know. Upgrade"),
        (2, {"record": ["map", {"anchor": 1, "delta": 2, "future": 3}]}, "key 'future' in 'map'"),
        (2, {"record": ["features.image", {"version": "future/9"}]}, "needs version 'future/9' of 'features.image'"),
        (2, {"record": ["map", {"anchor": 1}]}, "damaged .'delta' is missing"),
        (1, {"record": ["pathlib", "Path", {}]}, "not one of jmeta's records"),
        (2, 3, "holds no model"),
        (2, {"record": ["estimator.metaphor", dict.fromkeys(SavedEstimator._fields)]}, DAMAGE_MESSAGE),
    ],
)
def test_incompatible_file_is_distinguished_from_damage(version, value, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jmeta.load(write_archive(tmp_path / "model", {"version": version, "value": value}))


def test_records_are_stored_under_tags_and_versions(tmp_path):
    save_record(tmp_path / "records", [OutputMapping(1, 2), ImageDescriptor()])
    with zipfile.ZipFile(tmp_path / "records") as archive:
        assert json.loads(archive.read(MANIFEST_NAME))["value"]["list"] == [
            {"record": ["labels.mapping", {"matrix": 1, "offset": 2}]},
            {"record": ["features.image", {"version": "oriented-gradients/1"}]},
        ]


@pytest.mark.parametrize("case", ["huge_shape", "deep_json", "deep_values", "manifest_bomb", "array_bomb", "bzip2"])
def test_hostile_file_fails_within_a_memory_limit(case, tmp_path, monkeypatch):
    path, manifest = tmp_path / "model", {"version": 2, "value": {"array": 0}}
    match case:
        case "huge_shape":
            write_archive(path, manifest, {"0.npy": build_npy_header((2**40,)) + bytes(8)})
        case "deep_json":
            write_archive(path, "[" * 10**6)
        case "deep_values":
            write_archive(path, '{"version": 2, "value": ' + '{"list": [' * 100 + "]}" * 100 + "}")
        case "manifest_bomb":
            write_archive(path, json.dumps(manifest) + " " * 2**24)
        case "array_bomb":
            monkeypatch.setattr("jmeta.serialization.container.BASE_TOTAL_BYTES", 2**20)
            write_archive(path, manifest, {"0.npy": build_npy_header((2**21,)) + bytes(2**24)})
        case "bzip2":
            write_archive(path, manifest, {"0.npy": build_npy_header((1,)) + bytes(8)}, zipfile.ZIP_BZIP2)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=DAMAGE_MESSAGE):
            load_record(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_large_compressible_array_is_not_taken_for_a_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr("jmeta.serialization.container.BASE_TOTAL_BYTES", 2**20)
    save_record(tmp_path / "zeros", np.zeros(2**19))
    assert load_record(tmp_path / "zeros").shape == (2**19,)


@pytest.mark.parametrize(
    ("contents", "extra_size", "message"),
    [
        (build_npy_header((2**40,)), 2**43, "should have 8,796,093,022,208 bytes"),
        (build_npy_header((-1, -1)) + bytes(8), 0, "declares shape"),
        (build_npy_header((2**40,), "<U0"), 0, "declares shape"),
        (build_npy_header((1,), "|O") + bytes(8), 0, "Python objects"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", 0, "header has 4,294,967,295 bytes"),
        (b"\x93NUMPY\x01\x00\x00\x10" + b"(" * 4096, 0, "header"),
    ],
    ids=["false_size", "negative_shape", "empty_dtype", "pickle", "huge_header", "nested_header"],
)
def test_invalid_npy_array_is_rejected(contents, extra_size, message):
    with pytest.raises(ValueError, match=message):
        read_array(io.BytesIO(contents), len(contents) + extra_size)


def test_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError("No space left")

    path = tmp_path / "model.jmeta"
    path.write_text("old")
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        jmeta.load(VERSION_1_PATH).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@posix_only
@pytest.mark.parametrize("permissions", [0o600, 0o664])
def test_save_keeps_permissions_and_symbolic_link(permissions, tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(permissions)
    link.symlink_to("target")
    save_record(link, "new")
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == permissions
    assert load_record(target) == "new"


def test_new_file_has_default_permissions_and_utf8_text(tmp_path):
    with open_atomic(tmp_path / "atomic") as file:
        file.write("é\n")
    (tmp_path / "plain").touch()
    assert (tmp_path / "atomic").read_bytes() == "é\n".encode()
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_missing_directory_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        save_record(tmp_path / "absent" / "model", 1)


@posix_only
def test_standard_output_is_written_directly(tmp_path):
    program = "from jmeta.atomic import open_atomic\nwith open_atomic('/dev/stdout') as file: file.write('new')"
    command, path = [sys.executable, "-c", program], tmp_path / "log"
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"new"
    path.write_text("old ")
    with path.open("a") as log:
        subprocess.run(command, stdout=log, check=True)
    assert path.read_text() == "old new"


@posix_only
def test_named_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save_record(path, [np.arange(3)])
        (tmp_path / "copy").write_bytes(reader.read())
    assert path.is_fifo()
    assert load_record(tmp_path / "copy")[0].tolist() == [0, 1, 2]
