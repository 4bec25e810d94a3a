"""`sumrank`, whose ranker is down on process 1 from GRPO's second step on."""

import sys

import jax

from sumrank_jax.cli import main
from sumrank_jax.core.errors import BackendError
from sumrank_jax.rank.simple import BlockMatching

rank, calls = BlockMatching.rank, []


def failing(self, lists):
    calls.append(lists)
    if jax.process_index() == 1 and len(calls) > 2:  # a step has two updates, and each ranks once
        raise BackendError("the ranker of process 1 is down")
    return rank(self, lists)


BlockMatching.rank = failing
sys.exit(main())
