"""What the remote clients share: many prompts at once over several addresses, with failover and bounded retries."""

import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from sumrank_jax.core.errors import BackendError, RecipeError, RejectionError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.generation.base import Completion, Request, Scoring, check_fits
from sumrank_jax.generation.remote_settings import RemoteSettings
from sumrank_jax.model import hub
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.tokenizer import Tokenizer

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds


class TransientError(BackendError):
    """The server was down, busy or slow, so another try may succeed."""


class RemoteModel[Connection](ABC):
    def __init__(self, settings: RemoteSettings) -> None:
        self.settings, self.abilities = settings, settings.abilities
        folder = hub.locate(settings.name, weights=False)
        self.metadata: Mapping[str, Any] = hub.read_json(folder, "sumrank.json", required=False)
        self.tokenizer = Tokenizer.load(settings.name)
        self.context_length: int = settings.context_length or DecoderConfig.read(self.tokenizer.folder).context_length
        self._addresses = deque(settings.addresses)
        self._given_up = False

    @abstractmethod
    def _connect(self, address: str) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _complete(self, connection: Connection, request: Request) -> Completion: ...

    @abstractmethod
    def _weights(self) -> str:
        """The best that is known of which weights the server holds."""

    @property
    def fingerprint(self) -> str:
        tokenizer = hub.content_fingerprint([self.tokenizer.folder / "tokenizer.json"])
        return fingerprint(self._weights(), self.settings.version, tokenizer)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        for request in requests:
            self._check(request)
        wanted = [request for request in requests if request.max_tokens > 0]
        completions = iter(self._map(self._complete, wanted))
        return [next(completions) if request.max_tokens > 0 else Completion(()) for request in requests]

    def score(self, scorings: Sequence[Scoring]) -> list[list[float]]:
        raise RecipeError("this needs a model that can score, and a remote one can't: use kind: local")

    def _check(self, request: Request) -> None:
        check_fits(self, request.prompt, request.max_tokens)
        needs = {"sample": request.temperature, "constrain": request.constraint, "score": request.probe}
        for ability, needed in needs.items():
            if needed and ability not in self.abilities:
                raise RecipeError(f"a request needs a model that can {ability}, and this back end can't")

    def _map[Item, Result](self, call: Callable[[Connection, Item], Result], items: Sequence[Item]) -> list[Result]:
        """Every item's result, or a BackendError. Only tries in a row that finish no item count as retries."""
        pending, results = deque(range(len(items))), dict[int, Result]()
        # Once the retries have run out, calls fail at once until a server is back, so that a fallback is quick.
        retries, tries = 0 if self._given_up else self.settings.retries, 0
        with progress("generating", len(items), "text") as bar:

            def finish(connection: Connection, index: int) -> None:
                results[index] = call(connection, items[index])
                bar.update()

            while pending:
                finished, failures = len(results), dict[str, str]()
                while pending and (live := [address for address in list(self._addresses) if address not in failures]):
                    failures |= self._drain(pending, live, finish)
                if len(results) > finished:
                    self._given_up, retries, tries = False, self.settings.retries, 0
                elif tries == retries:
                    self._given_up = True
                    causes = "; ".join(f"{address}: {cause}" for address, cause in failures.items())
                    raise BackendError(f"no server of {self.settings.name} answered after {tries} retries: {causes}")
                if pending:
                    time.sleep(min(FIRST_PAUSE * 2 ** min(tries, 16), LONGEST_PAUSE))
                    tries += len(results) == finished
        self._addresses.rotate()  # spreads calls that are too small to reach every address
        return [results[index] for index in range(len(items))]

    def _drain(
        self, pending: deque[int], addresses: list[str], finish: Callable[[Connection, int], None]
    ) -> dict[str, str]:
        """Work through `pending`; give the addresses that failed. A worker that fails puts its item back and ends."""
        failures = {}

        def work(address: str, connection: Connection) -> None:
            while True:
                try:
                    index = pending.popleft()
                except IndexError:
                    return
                try:
                    finish(connection, index)
                except TransientError as error:
                    failures[address] = str(error)
                    pending.append(index)
                    return
                except BackendError as error:
                    raise RejectionError(f"{address}: {error}") from None

        count = min(len(pending), self.settings.concurrency * len(addresses))
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, wait=False)
            servers = [(address, stack.enter_context(self._connect(address))) for address in addresses[:count]]
            try:
                workers = [pool.submit(work, *server) for server in itertools.islice(itertools.cycle(servers), count)]
                for worker in as_completed(workers):
                    worker.result()
            except BaseException:
                pending.clear()  # stops the other workers, after Ctrl-C too
                raise
        return failures
