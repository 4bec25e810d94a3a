"""SumRank as a LangChain document compressor."""

from collections.abc import Sequence

from sumrank_jax.integrations._shared import KEY, ForRAG, needs_extra

with needs_extra("langchain"):
    from langchain_core.callbacks import Callbacks
    from langchain_core.documents import BaseDocumentCompressor, Document


class SumRankCompressor(ForRAG, BaseDocumentCompressor):
    """Returns copies of the best documents, with `relevance_score` and `sumrank` added to their metadata."""

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        results = []
        for hit, facts in self._choose(query, [(each.page_content, each.metadata) for each in documents]):
            document = documents[hit.index]
            text = hit.summary if self.summaries else document.page_content
            metadata = document.metadata | {"relevance_score": hit.score, KEY: facts}
            results.append(document.model_copy(update={"page_content": text, "metadata": metadata}))
        return results
