"""SumRank as a PyTerrier transformer: `bm25 >> text >> SumRankTransformer()`."""

import itertools

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.progress import progress
from sumrank_jax.data.formats.trec import strictly_decreasing
from sumrank_jax.data.records import Document
from sumrank_jax.integrations._shared import facts, needs_extra, title
from sumrank_jax.pipeline import Ranking, SumRank
from sumrank_jax.pipeline.request import Candidates, check_request

with needs_extra("pyterrier"):
    import pandas as pd
    import pyterrier as pt

_COLUMNS = {"score": float, "rank": int, "summary": str, "quotes": object, "refused": bool}


class SumRankTransformer(pt.Transformer):
    """Reranks each query's rows, and adds `summary`, `quotes` and `refused`. A model's failure is raised."""

    def __init__(
        self, ranker: SumRank | None = None, *, text_field: str = "text", summaries: bool = False, batch_size: int = 16
    ) -> None:
        """With `summaries`, the summary takes the text's place. `batch_size` queries are ranked at once."""
        self.ranker = ranker or SumRank.load()
        self.text_field, self.summaries, self.batch_size = text_field, summaries, batch_size

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        pt.validate.result_frame(inp, extra_columns=["query", self.text_field], context=self)
        lists = [_best_first(rows) for _, rows in inp.groupby("qid", sort=False, dropna=False)]
        requests = [self._request(rows) for rows in lists]  # so that bad input is refused before any work
        rankings: list[Ranking] = []
        with progress("Reranking", len(requests), "query") as bar:
            for batch in itertools.batched(requests, self.batch_size):
                rankings += self.ranker.rank_many(batch)
                bar.update(len(batch))
        ranked = list(map(self._ranked, lists, rankings)) or [self._ranked(inp, Ranking(()))]
        return pd.concat(ranked, ignore_index=True)

    def _request(self, rows: pd.DataFrame) -> Candidates:
        titles = rows.get("title", itertools.repeat(""))
        documents = map(Document, map(str, rows["docno"]), rows[self.text_field], map(title, titles))
        try:
            return check_request(rows["query"].iloc[0], documents)
        except InputError as error:
            raise InputError(f"query {rows['qid'].iloc[0]}: {error}") from None

    def _ranked(self, rows: pd.DataFrame, ranking: Ranking) -> pd.DataFrame:
        scores = strictly_decreasing(hit.score for hit in ranking)
        found = [
            {"score": score, "rank": rank} | facts(hit)
            for rank, (hit, score) in enumerate(zip(ranking, scores, strict=True), pt.model.FIRST_RANK)
        ]
        added = pd.DataFrame(found, columns=list(_COLUMNS)).astype(_COLUMNS)
        if self.summaries:
            added[self.text_field] = added["summary"]
        return rows.iloc[[hit.index for hit in ranking]].reset_index(drop=True).assign(**added)

    def __repr__(self) -> str:
        return "SumRank"


def _best_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by the first stage's order, which SumRank uses to break ties. A frame's rows may come in any order."""
    if "rank" in rows:
        return rows.sort_values("rank", kind="stable")
    return rows.sort_values("score", ascending=False, kind="stable") if "score" in rows else rows
