"""SumRank as a LlamaIndex node postprocessor."""

from sumrank_jax.core.errors import InputError
from sumrank_jax.integrations._shared import KEY, ForRAG, needs_extra

with needs_extra("llama-index"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle


class SumRankPostprocessor(ForRAG, BaseNodePostprocessor):
    """Returns rescored copies of the best nodes. Their `sumrank` metadata is kept out of prompts and embeddings."""

    @classmethod
    def class_name(cls) -> str:
        return "SumRankPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("SumRank needs the query: pass query_str or query_bundle")
        texts = [(each.node.get_content(MetadataMode.NONE), each.node.metadata) for each in nodes]
        results = []
        for hit, facts in self._choose(query_bundle.query_str, texts):
            node = nodes[hit.index].node.model_copy()  # the index may hold the original
            node.metadata = node.metadata | {KEY: facts}
            node.excluded_llm_metadata_keys = [*node.excluded_llm_metadata_keys, KEY]
            node.excluded_embed_metadata_keys = [*node.excluded_embed_metadata_keys, KEY]
            if self.summaries:
                node.set_content(hit.summary)
            results.append(NodeWithScore(node=node, score=hit.score))
        return results
