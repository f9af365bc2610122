"""Retrieval, on synthetic languages in which each query has one true document."""

import json

import jax
import numpy as np
import pytest

import jmeta
from experiments.data.words import generate_topics
from jmeta.cli import run


def generate_pairs(count, seed):
    texts = generate_topics(count, seed).texts
    return texts["Synthetic"], texts["English"]


PAIRS = generate_pairs(100, 0)
QUERIES, DOCUMENTS = generate_pairs(40, 1)


@pytest.fixture(scope="module")
def retriever():
    return jmeta.Retriever().fit(*PAIRS)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, texts in zip(["target", "source", "queries", "documents"], [*PAIRS, QUERIES, DOCUMENTS], strict=True):
        (tmp_path / f"{name}.txt").write_text("\n".join(texts) + "\n", encoding="utf-8")
    return tmp_path


@pytest.mark.parametrize("method", ["dictionary", "matching"])
def test_translations_rank_first_before_and_after_saving(method, tmp_path, monkeypatch):
    monkeypatch.setattr("jmeta.retrieval.dual_encoder.EMBEDDING_SIZE", 64)
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):  # A user's global settings must not matter.
        retriever = jmeta.Retriever(method, steps=20, random_state=0).fit(*PAIRS)
        assert retriever.score(QUERIES, DOCUMENTS) >= 0.9
    retriever.save(tmp_path / "retriever.jmeta")
    loaded = jmeta.load(tmp_path / "retriever.jmeta")
    assert loaded.get_params() == retriever.get_params()
    np.testing.assert_allclose(
        loaded.similarity(QUERIES, DOCUMENTS), retriever.similarity(QUERIES, DOCUMENTS), atol=1e-5
    )


def test_batched_ranking_equals_sorted_similarities(retriever, monkeypatch):
    similarity = retriever.similarity(QUERIES, DOCUMENTS)
    monkeypatch.setattr("jmeta.retrieval.retriever.MAX_BATCH_QUERIES", 16)
    ranking = retriever.rank(QUERIES, DOCUMENTS, top=1000)
    np.testing.assert_allclose(ranking.scores, np.sort(similarity)[:, ::-1], rtol=1e-5)
    np.testing.assert_array_equal(ranking.indices[:, 0], similarity.argmax(1))


def test_scores_are_independent_of_other_queries(retriever):
    expected = retriever.similarity(QUERIES, DOCUMENTS)[7:8]
    np.testing.assert_allclose(retriever.similarity(QUERIES[7:8], DOCUMENTS), expected, rtol=1e-5)


def test_unpaired_names_match_by_spelling(retriever):
    assert retriever.rank(["Лондон", "Мадрид"], ["", "Madrid", "London"], 1).indices.tolist() == [[2], [1]]


def test_texts_without_words_tie(retriever):
    assert retriever.rank(["?"], ["", "!"]).indices.tolist() == [[0, 1]]


def test_invalid_input_raises_value_error(retriever):
    with pytest.raises(ValueError, match="queries must be a list"):
        retriever.rank("one text", DOCUMENTS)
    with pytest.raises(ValueError, match="X has 2 texts"):
        jmeta.Retriever().fit(["a", "b"], ["c"])
    with pytest.raises(ValueError, match="method must be"):
        jmeta.Retriever("unknown").fit(*PAIRS)


def test_command_fits_saves_and_ranks(files, retriever, capsys):
    arguments = "retrieve", "queries.txt", "documents.txt", "--top", 1, "--json"
    assert run(*arguments, "--pairs", "target.txt", "source.txt", "--save", "saved.jmeta") == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["document"] - 1 for row in rows] == retriever.rank(QUERIES, DOCUMENTS).indices[:, 0].tolist()
    assert run(*arguments, "--model", "saved.jmeta") == 0
    assert json.loads(capsys.readouterr().out) == rows


def test_command_reads_tables_and_escapes_formulas(files, capsys):
    (files / "table.csv").write_text(f"id,text\n1,={DOCUMENTS[0]}\n2,{DOCUMENTS[1]}\n", encoding="utf-8")
    assert run("retrieve", "queries.txt", "table.csv", "--pairs", "target.txt", "source.txt") == 0
    header, first, *_ = capsys.readouterr().out.splitlines()
    assert header == "query,rank,document,score,text"
    assert first.startswith("1,1,1,")
    assert first.endswith(f",'={DOCUMENTS[0]}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --pairs"),
        (["--pairs", "target.txt", "documents.txt"], "100 texts, but there are 40"),
        (["--pairs", "target.txt", "absent.txt"], "absent.txt"),
        (["--pairs", "target.txt", "source.txt", "--out", "target.txt"], "replace an input"),
        (["--model", "target.txt"], "not a jmeta model"),
    ],
)
def test_command_reports_user_errors(files, capsys, options, message):
    assert run("retrieve", "queries.txt", "documents.txt", *options) == 1
    assert message in capsys.readouterr().err
