import csv
import datetime
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from jmeta.files import Dataset, as_texts, holds_texts, read_rows, unify_labels, write_csv
from jmeta.files.loading import DataFile, ReadOptions, load_for_model, load_labeled_files, load_training_data
from jmeta.inputs import as_rows, learn_format

CLEAN = "size,weight,shade,kind\n1.5,1200,rosé,cat\n-0.25,3,blue,dog\n1.125,,blue,cat\n2,45000,blue,\n"
ROWS = [(1.5, 1200, "rosé"), (-0.25, 3, "blue"), (1.125, None, "blue"), (2, 45000, "blue")]
LABELS = ["cat", "dog", "cat", None]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("45000", "45.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200").replace("45000", "45 000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("45000", '"45,000"'),
    "signs": CLEAN.replace("1200", "$1200").replace("-0.25", "−25%"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Pets, by size\nExported;today\n\n" + GERMAN,
    "padded title": "Pets,,,\nExported,today,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("cat\n", "cat,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("blue", '"blue"'),
    "case": CLEAN.replace("kind", "KIND").replace("blue,cat", "blue,CAT"),
    "markers": CLEAN.replace(",,", ",-,").replace("blue,\n", "blue,N/A\n"),
    "error label": CLEAN.replace("blue,\n", "blue,#REF!\n"),
    "totals": CLEAN + "Total,46203,,\n",
    "summary rows": CLEAN + "Mean,15401,,\nSD,25640,,\n",
    "units row": CLEAN.replace("kind\n", "kind\nm,g,,\n"),
}
PIXELS = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
SENTENCES = ["The match ended late", "Prices rose; wages did not", "No rain, so far", "A new comet was seen", "Go on"]


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_file(content, name="pets [1].csv", label=None):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return DataFile(directory / name, label)

    return write_file


@pytest.fixture(scope="module")
def read_text(write_file):
    return lambda content, label="kind", **options: read_rows(write_file(content).path, label, **options)


def format_labels(labels):
    return "x,kind\n" + "".join(f"{index}.5,{label}\n" for index, label in enumerate(labels))


def save_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return workbook


def save_image(path, pixels, **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels).save(path, **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_table(read_text, variant):
    dataset = read_text(VARIANTS[variant])
    assert (dataset.rows.columns, dataset.rows.rows(), dataset.labels) == (["size", "weight", "shade"], ROWS, LABELS)
    unlabeled = read_text(VARIANTS[variant], None)
    assert unlabeled.labels is None
    assert unlabeled.rows[:, :3].rows() == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é", "x€5", "ÅÄÖ", "“q” – µ"])
def test_short_files_are_decoded(read_text, encoding, text):
    assert read_text(f"x\n{text}\n".encode(encoding), None).rows.item() == text


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e9, 1e9),
            st.none() | st.integers(-(2**62), 2**62),
            st.text('ab é",;\t|\n', max_size=8).map("w{}w".format),
            st.sampled_from(["cat", "dog", "Na"]),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_written_table_round_trips(read_text, rows, separator, decimal, encoding, line_end, quoting):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerow(["size", "count", "note", "kind"])
    writer.writerows((repr(size).replace(".", decimal), *rest) for size, *rest in rows)
    dataset = read_text(stream.getvalue().encode(encoding), decimal=decimal)
    assert dataset.rows.rows() == [row[:3] for row in rows]
    assert dataset.labels == [row[3] for row in rows]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'1a,,;\t"\n\n .-', "kind", "2.5", "NA", "Total", "\r"]), max_size=30).map("".join),
    st.sampled_from(["kind", None]),
)
def test_arbitrary_text_gives_a_table_or_a_value_error(read_text, text, label):
    try:
        dataset = read_text(text, label)
    except ValueError as error:
        message = str(error)
    else:
        assert len(dataset.rows) == len(dataset.labels or dataset.rows) > 0
        return
    assert "pets [1].csv: " in message
    assert "\n" not in message


def test_skipped_and_renamed_parts_are_reported(read_text):
    dataset = read_text("My pets\n,a,a,kind\n0,1,2,cat\n1,3,4,#REF!\nMean,2,3,\n")
    assert dataset.rows.columns == ["unnamed 0", "a", "a (2)"]
    for notice, expected in zip(dataset.notices, ["'My pets'", "'a (2)'", "'Mean'", "unlabeled: 1"], strict=True):
        assert expected in notice


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a  b\n 1  2.5\n30  4 \n", [(1, 2.5), (30, 4)]),
        ("body size\n1\n\n2\n\n", [(1,), (None,), (2,)]),
        ("1100,1102\n0.5,0.25\n", [(0.5, 0.25)]),
        ("a;b\n1,5;2,5\n", [(1.5, 2.5)]),
        ("a, cm;b, kg\n1,5;2,5\n", [(1.5, 2.5)]),
        ('a,b\n1,"x;y\nz"\n2,p;q\n', [(1, "x;y\nz"), (2, "p;q")]),
        ("a,b\n1.234,none\n", [(1.234, "none")]),
        ("a,b\n1,2\n,\n3,4\n", [(1, 2), (None, None), (3, 4)]),
        ("a,b\nEU,red\nNA,NA\nAPAC,blue\n", [("EU", "red"), ("NA", None), ("APAC", "blue")]),
        ("a,b\n<0.05,90 mg/dL\nND,95 mg/dL\n0.3,#DIV/0!\n", [(0.05, 90), (0, 95), (0.3, None)]),
        ("*,^a$,b\n1,x,2.5\n", [(1, "x", 2.5)]),
        ("state,b\nCA,1\nSD,2\n", [("CA", 1), ("SD", 2)]),
        (
            'a\tb\n"A long wait\tbad\nfine\tgood\n12"\tgood\n',
            [('"A long wait', "bad"), ("fine", "good"), ('12"', "good")],
        ),
        ('"a" "b"\n"1" 1.5 "x"\n"2" 2.5 "y"\n', [(1, 1.5, "x"), (2, 2.5, "y")]),
    ],
)
def test_small_and_unusual_tables(read_text, content, rows):
    assert read_text(content, None).rows.rows() == rows


def test_empty_records_are_skipped_only_when_labels_are_read(read_text):
    assert read_text(CLEAN.replace("\n", "\n , ,,\n-,-,,\n")).rows.rows() == ROWS


@pytest.mark.parametrize("label", ["kind", None])
@pytest.mark.parametrize(
    "header", ["sepal,,petal,,kind\nlength,width,length,width,", "sepal,,petal,,\nlength,width,length,width,kind"]
)
def test_two_row_header_is_joined(read_text, header, label):
    rows = read_text(f"{header}\n5.1,3.5,1.4,0.2,a\n6.7,3.1,5.6,2.4,b\n", label).rows
    assert rows.columns[:4] == ["sepal length", "sepal width", "petal length", "petal width"]
    assert rows["petal width"].to_list() == [0.2, 2.4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,kind\n", "table is empty"),
        ('"fixed acidity";"quality"\n', "table is empty"),
        ("a,b\n1,2\n", "no column 'kind'. The columns are 'a', 'b'"),
        ("a,kind,kind\n1,2,3\n", "appears twice"),
        ("5.1,3.5,7\n4.9,3,1\n", "where the header should be"),
        (CLEAN + "1,2\n", "Line 6 has 2 cells"),
        (CLEAN + "1,5,2,blue,cat\n", "Line 6 has 5 cells"),
        (CLEAN.replace("dog", '"dog'), "quotes in line 3"),
        ("a;kind\n1.234;cat\n15;dog\n", "'a', '1.234' may have a decimal mark or a thousands mark"),
        (b"\x00\x01\x02", "not text"),
    ],
)
def test_invalid_tables_raise_with_the_cause(read_text, content, message):
    with pytest.raises(ValueError, match=rf"pets \[1\].csv: .*{message}"):
        read_text(content)


def test_decimal_option(read_text):
    assert read_text("a;kind\n1.234;cat\n", decimal=",").rows.item() == 1234
    assert read_text("a;kind\n1.234;cat\n", decimal=".").rows.item() == 1.234


def test_text_cell_in_numeric_column_is_named(read_text):
    with pytest.raises(ValueError, match=r"'size'.*'tiny'"):
        learn_format(as_rows(read_text(GERMAN.replace("-0,25", "tiny")).rows))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", " -1", "other", "None", "b", "c"], [1, 1, -1, "other", "None", "b", "c"]),
        (["Na", "K", "NA", "n/a"], ["Na", "K", None, None]),
        (["none", "1", "2"], ["none", 1, 2]),
        (['"2,5"', "3", "-"], [2.5, 3, None]),
        (["10 mg", "20 mg"], ["10 mg", "20 mg"]),
        (["TRUE", "false"], [True, False]),
        (["cat", "cat.", "cat"], ["cat"] * 3),
    ],
)
def test_label_values(read_text, labels, expected):
    assert list(map(repr, read_text(format_labels(labels)).labels)) == list(map(repr, expected))


@pytest.mark.parametrize(
    ("labels", "merged_count"),
    [(["AA", "Aa", "aa"] * 3, 1), (["CO", "Co"], 1), (["1.1", "1.10", "01", "1"] * 2, 2), (["cat", "Cat"] * 2, 1)],
)
def test_common_spelling_variants_need_the_option(write_file, read_text, labels, merged_count):
    content = format_labels(labels)
    with pytest.raises(ValueError, match=f"'{labels[0]}', '{labels[1]}'.*--label-spelling exact"):
        read_text(content)
    assert list(map(str, read_text(content, label_spelling="exact").labels)) == labels
    assert len(set(read_text(content, label_spelling="merge").labels)) == merged_count
    file = write_file(content, label="kind")
    with pytest.raises(ValueError, match="--label-spelling"):
        load_labeled_files([file], [file])
    data = load_labeled_files([file], [file], ReadOptions(label_spelling="exact"))
    assert (data.is_regression, list(map(str, data.targets[0].labels))) == (False, labels)


def test_rare_and_cross_file_variants_merge_with_a_notice():
    first, second, third = unify_labels(
        Dataset(None, ["Big cat", 1]), Dataset(None, ["BIG  CAT", None, "dog", "Dog", "Dog", "01"]), Dataset(None)
    )
    assert (first.labels, second.labels, third.labels) == (["Big cat", 1], ["Big cat", None, *["Dog"] * 3, 1], None)
    assert "'dog -> Dog', 'BIG  CAT -> Big cat'" in second.notices[0]


def test_workbook(tmp_path):
    workbook = save_workbook(tmp_path / "pets.xlsx", [["Read me"]])
    sheet = workbook.create_sheet("Data")
    for row in [["Pets"], [], ["size", "typed", "day", "Kind "], [1.125, "2,5", datetime.date(2024, 1, 2), 1.0]]:
        sheet.append(row)
    sheet.append([3, "#N/A"])
    sheet.merge_cells("D4:D5")
    workbook.save(tmp_path / "pets.xlsx")
    dataset = read_rows(tmp_path / "pets.xlsx", "kind")
    assert (dataset.rows.rows(), dataset.labels) == ([(1.125, 2.5, "2024-01-02"), (3, None, None)], [1, 1])
    assert "'Data'" in dataset.notices[0]


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ("B3", "=A3*2", "cell B3 has no saved value"),
        ("A1048576", "x", "row 1,048,576"),
        ("XFD1048576", "x", "column XFD and row 1,048,576"),
    ],
)
def test_invalid_workbook_cells_are_named(tmp_path, cell, value, message):
    workbook = save_workbook(tmp_path / "pets.xlsx", [["a", "b", "kind"], [1, 2, "cat"], [3, 4, "dog"]])
    workbook.active[cell] = value
    workbook.save(tmp_path / "pets.xlsx")
    with pytest.raises(ValueError, match=message):
        read_rows(tmp_path / "pets.xlsx", "kind")


def test_parquet_keeps_typed_values(tmp_path):
    path = tmp_path / "pets[1].parquet"
    pl.read_csv(CLEAN.encode()).write_parquet(path)
    dataset = read_rows(path, "Kind")
    assert (dataset.rows.rows(), dataset.labels) == (ROWS, LABELS)
    columns = {"region": ["NA", "Asia"] * 2, "big": pl.Series([5, 2**70] * 2, dtype=pl.Int128), "tags": [[1]] * 4}
    pl.DataFrame({**columns, "kind": ["NA", "AA", "Aa", "01"]}).write_parquet(path)
    dataset = read_rows(path, "kind")
    assert dataset.labels == ["NA", "AA", "Aa", "01"]
    assert learn_format(as_rows(dataset.rows), drop_columns=["tags"]).names == ("region=Asia", "region=NA", "big")
    with pytest.raises(ValueError, match="'tags' holds lists"):
        read_rows(path, "tags")


def test_npz(tmp_path):
    path = tmp_path / "data.npz"
    images = np.arange(24).reshape(2, 3, 4)
    np.savez(path, X=images, Y=[1.0, np.nan], kind=[b"a", b"A"])
    assert_array_equal(read_rows(path).rows, images)
    assert read_rows(path, "y").labels == [1, None]
    assert read_rows(path, "Kind").labels == ["a", "A"]
    with pytest.raises(ValueError, match=r"no array 'knd'.*'kind'"):
        read_rows(path, "knd")
    np.savez(path, x=images, y=np.array([{}, {}]))
    with pytest.raises(ValueError, match="pickle"):
        read_rows(path, "y")
    np.savez(path, a=images, b=images)
    with pytest.raises(ValueError, match=r"no array 'x'.*'a', 'b'"):
        read_rows(path)
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**4)})
    with pytest.raises(ValueError, match="declares shape"):
        read_rows(path)


@pytest.mark.parametrize("name", ["broken.xlsx", "broken.parquet", "broken.npz", "broken.pdf"])
def test_absent_and_malformed_files_are_named(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name}: There is no such file"):
        read_rows(tmp_path / name)
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match=f"{name}: (This is not|Expected)"):
        read_rows(tmp_path / name)


def test_image_formats_give_the_same_pixels(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(tmp_path / "1/plain.PNG", PIXELS)
    save_image(tmp_path / "1/rotated.png", np.rot90(PIXELS), exif=exif)
    save_image(tmp_path / "1/rotated.tif", np.rot90(PIXELS), exif=exif)
    save_image(tmp_path / "cat/16bit.png", PIXELS.astype(np.uint16) * 257)
    save_image(tmp_path / "cat/alpha.png", np.dstack([0 * PIXELS] * 3 + [255 - PIXELS]))
    save_image(tmp_path / "cat/float.tif", PIXELS.astype(np.float32) / 255)
    save_image(tmp_path / "unlabeled.bmp", np.dstack([PIXELS] * 3))
    save_image(tmp_path / ".cache/hidden.png", PIXELS)
    (tmp_path / "cat/notes.txt").touch()
    dataset = read_rows(tmp_path, "label")
    assert_allclose(dataset.rows, [PIXELS] * 7, atol=1e-4)
    assert dataset.labels == [1, 1, 1, "cat", "cat", "cat", None]
    assert dataset.names[0] == "1/plain.PNG"
    assert dataset.notices == (f"{tmp_path}: Skipped the files that are not images: 'cat/notes.txt'.",)


def test_each_tiff_page_is_an_image(tmp_path):
    save_image(tmp_path / "a.tif", PIXELS, save_all=True, append_images=[Image.fromarray(PIXELS // 2)])
    dataset = read_rows(tmp_path)
    assert_array_equal(dataset.rows, [PIXELS, PIXELS // 2])
    assert dataset.names == ("a.tif#1", "a.tif#2")


@pytest.mark.parametrize(
    ("directories", "labels"),
    [
        (["test/cat", "train/cat", "train/dog"], ["cat", "cat", "dog"]),
        (["pets/cat", "pets/dog"], ["cat", "dog"]),
        (["cat/indoor", "dog/park"], ["cat", "dog"]),
        (["01", "1"], ["01", 1]),
        (["north/cat", "south/cat"], None),
    ],
)
def test_class_directories(tmp_path, directories, labels):
    for directory in directories:
        save_image(tmp_path / directory / "image.png", PIXELS)
    if labels is None:
        with pytest.raises(ValueError, match="could be 'north', 'south' or their subdirectories 'cat'"):
            read_rows(tmp_path, "label")
    else:
        assert read_rows(tmp_path, "label").labels == labels


def test_images_of_mixed_sizes_and_colors(tmp_path):
    save_image(tmp_path / "a.png", PIXELS)
    save_image(tmp_path / "b.png", PIXELS)
    save_image(tmp_path / "c.png", np.full((9, 300, 3), [200, 0, 0], np.uint8))
    dataset = read_rows(tmp_path)
    assert_array_equal(dataset.rows[1:], [np.dstack([PIXELS] * 3), np.full((4, 6, 3), [200, 0, 0])])
    assert "Resized 1 of 3" in dataset.notices[0]
    assert [image.shape for image in read_rows(tmp_path, raw_images=True).rows] == [(4, 6, 3), (4, 6, 3), (9, 300, 3)]
    for shape in [(2, 3), (2, 3, 1), (2, 3, 4)]:
        assert read_rows(tmp_path, shape=shape).rows.shape == (3, *shape)
    (tmp_path / "c.png").write_text("broken")
    with pytest.raises(ValueError, match=r"c\.png cannot be read"):
        read_rows(tmp_path)


def test_large_images_are_resized_to_the_limit(tmp_path):
    save_image(tmp_path / "a.jpg", np.zeros((256, 512), np.uint8))
    assert read_rows(tmp_path).rows.shape == (1, 128, 256)


def test_signal_windows(tmp_path):
    for name, content in [("run", "time,x,y\n0,1,2\n0.1,3,4\n"), ("walk", "Y,X\n6,5\n8,7\n")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.csv").write_text(content)
    dataset = read_rows(tmp_path, "label", kind="signals")
    assert (dataset.rows.tolist(), dataset.labels) == ([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], ["run", "walk"])
    (tmp_path / "walk/2.csv").write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match=r"2\.csv: It has 1 rows"):
        read_rows(tmp_path, kind="signals")
    np.savez(tmp_path / "windows.npz", x=np.zeros((2, 500, 8)))
    assert read_rows(tmp_path / "windows.npz", kind="signals").rows.shape == (2, 500, 8)


def test_written_text_never_starts_a_formula(tmp_path):
    texts = ["=1+1", "-1", " @A1", "-1+A1", "a;=1", 'a "b", c', "-inf"]
    frame = pl.DataFrame({"=name": texts, "n": [-1.5] * 7, "c": pl.Series(texts, dtype=pl.Categorical)})
    write_csv(frame, stream := io.StringIO())
    escaped = ["'=1+1", "-1", "' @A1", "'-1+A1", "a;'=1", 'a "b", c', "'-inf"]
    expected = [["'=name", "n", "c"], *([text, "-1.5", text] for text in escaped)]
    assert list(csv.reader(io.StringIO(stream.getvalue()))) == expected
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == stream.getvalue()


def test_reading_a_csv_imports_no_heavy_library(write_file):
    code = (
        "import sys, pathlib, jmeta.files.loading as loading; from jmeta.inputs import as_rows, learn_format;"
        "learn_format(as_rows(loading.read_dataset(pathlib.Path(sys.argv[1]), None).rows));"
        "assert not {'jax', 'sklearn', 'scipy', 'pandas', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write_file(CLEAN).path], check=True)


@pytest.mark.parametrize(
    ("columns", "is_text"),
    [
        ({"text": SENTENCES}, True),
        ({"text": ["東京は晴れです", "株価が上がった", "試合は終わった"]}, True),
        ({"id": [7, 3, 9, 12, 5], "text": SENTENCES, "day": ["3 March 2024"] * 5}, True),
        ({"text": SENTENCES, "weight": [1.5, 2, 3, 4, 1]}, False),
        ({"color": ["red", "dark blue", "green"]}, False),
    ],
)
def test_single_free_text_column_is_texts(read_text, columns, is_text):
    dataset = read_text(pl.DataFrame(columns, strict=False).write_csv(), None)
    assert holds_texts(dataset) == is_text
    if is_text:
        assert as_texts(dataset, "rows.csv").rows.tolist() == columns["text"]


def test_target_without_label_column_is_unlabeled(write_file):
    source = write_file(CLEAN, "source.csv", "kind")
    target = write_file("a,b\n1,2\n,\n3,4\n", "target.csv")
    data = load_training_data([source], target, unlabeled=write_file("B,kind,a\n6,cat,5.5\n", "pool.csv"))
    assert data.sources[0].labels == LABELS[:3]
    assert list(data.fit_arguments) == ["unlabeled"]
    assert data.fit_arguments["unlabeled"].rows() == [(1, 2), (3, 4), (5.5, 6)]
    assert "all rows are unlabeled" in data.notices[-1]
    for files in [(source._replace(label="knd"), target), (source, target._replace(label="knd"))]:
        with pytest.raises(ValueError, match="no column 'knd'"):
            load_training_data([files[0]], files[1])


def test_npz_uses_y_only_for_a_label_that_another_file_has(write_file, tmp_path):
    np.savez(tmp_path / "source.npz", x=np.eye(2), y=["Cat", "Dog"])
    data = load_training_data([DataFile(tmp_path / "source.npz", "kind")], write_file(CLEAN))
    assert data.fit_arguments["y"] == ["Cat", "Dog", "Cat", None]
    with pytest.raises(ValueError, match="no array 'knd'"):
        load_training_data([DataFile(tmp_path / "source.npz", "knd")], write_file(CLEAN))


def test_task_follows_the_labels(write_file):
    file = write_file("x;oil;protein\n1;2,5;7\n2;3;\n", label="oil")
    data = load_training_data([file], file)
    assert (data.is_regression, data.fit_arguments["y"]) == (True, [2.5, 3])
    assert load_training_data([file], file, task="classification").fit_arguments["y"] == ["2.5", 3]
    file = file._replace(label=["protein", "oil"])
    arguments = load_training_data([file], file).fit_arguments
    assert (arguments["X"].columns, arguments["y"]) == (["x"], [[7, 2.5], [None, 3]])
    with pytest.raises(ValueError, match=r"no source has: 'fox'.*--labels match"):
        load_training_data([write_file(CLEAN, "source.csv", "kind")], write_file(format_labels(["fox"])))


@pytest.mark.parametrize(
    ("target_side", "source_side", "expected", "unpaired"),
    [
        ("sample,a\nS1,1.5\nS2,2.5\nS3,3.5\n", "Sample,a\nS3,30.5\nS9,0.5\nS1,10.5\n", [10.5, 30.5], ["'S2'", "'S9'"]),
        ("id,a\n007,1.5\n8,3.5\n", "id,a\n8,30.5\n7,10.5\n", [10.5, 30.5], []),
        ("id,a\n7,1.5\n7,3.5\n", "id,a\n7,10.5\n7,30.5\n", [10.5, 30.5], []),
        ("a,b\n1.5,0\n,\n3.5,0\n", "a,b\n10.5,0\n20.5,0\n30.5,0\n", [10.5, 30.5], []),
    ],
)
def test_pairs_match_by_id_or_position(write_file, target_side, source_side, expected, unpaired):
    source = write_file(format_labels("ab"), "source.csv", "kind")
    data = load_training_data([source], pairs=(write_file(target_side, "1.csv"), write_file(source_side, "2.csv")))
    assert [side["a"].to_list() for side in data.fit_arguments["pairs"]] == [[1.5, 3.5], expected]
    assert [notice.rpartition(" ")[2].rstrip(".") for notice in data.notices] == unpaired


@pytest.mark.parametrize(("content", "message"), [("id,a\n3,1\n4,2\n", "share no value"), ("a,b\n1,2\n", "has 1")])
def test_unmatched_pairs_raise(write_file, content, message):
    pairs = (write_file("id,a\n1,1\n2,2\n", "1.csv"), write_file(content, "2.csv"))
    with pytest.raises(ValueError, match=message):
        load_training_data([write_file(CLEAN, "source.csv", "kind")], pairs=pairs)


def test_new_rows_are_read_as_in_training(write_file):
    rows = "".join(
        f'{index:03},"1,5",2.5,{code},5 kg,cat\n' for index, code in enumerate(["1.1", "1.10", "x", "y", "z"])
    )
    file = write_file("id,a,b,code,mass,kind\n" + rows, label="kind")
    data = load_training_data([file], file)
    encoder = learn_format(as_rows(data.fit_arguments["X"])).with_number_formats(data.number_formats)
    new = write_file('ID,a,b,code,mass,kind\n007,"1,234",2.5,1.10,6,CAT\n', "new.csv", "kind")
    assert read_rows(new.path).rows["a"].item() == 1234
    dataset = load_for_model(new, encoder, classes=np.array(["cat"]))
    assert encoder.read_features(as_rows(dataset.rows)).tolist() == [[1.234, 2.5, 0, 1, 0, 0, 0, 6]]
    assert (dataset.id_column, dataset.ids, dataset.labels) == ("ID", ("007",), ["cat"])
    other_locale = load_for_model(write_file("a,b,code,mass\n1.5,2.5,x,6\n1.234,2.5,x,6\n"), encoder)
    assert other_locale.rows["a"].to_list() == [1.5, 1.234]
    with pytest.raises(ValueError, match=r"numbers in kg.*'6 lb'"):
        load_for_model(write_file("a,b,code,mass\n1,2,x,6 lb\n"), encoder)
