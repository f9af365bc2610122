"""Cross-language retrieval, learned from a few translated pairs."""

from jmeta.retrieval.retriever import Ranking, Retriever

__all__ = ["Ranking", "Retriever"]
