"""What the remote clients share: many prompts at once over several addresses, with failover and bounded retries."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from sumrank_jax.core.errors import BackendError, RecipeError, RejectionError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.generation.base import Completion, Request, Scoring, check_fits
from sumrank_jax.generation.remote_options import RemoteOptions
from sumrank_jax.model import hub
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.tokenizer import Tokenizer

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds


class TransientError(BackendError):
    """The server was down, busy or slow, so another try may succeed."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # the seconds that the server asked us to wait


class RemoteModel[Connection](ABC):
    def __init__(self, settings: RemoteOptions) -> None:
        self.settings, self.abilities = settings, settings.abilities
        self.tokenizer, self.context_length, self.metadata = self._describe()
        self._addresses = deque(settings.addresses)
        self._given_up = False
        self._held_until: dict[str, float] = {}  # when each address's Retry-After wait ends

    def _describe(self) -> tuple[Tokenizer, int, Mapping[str, Any]]:
        """The model's tokenizer, context length and metadata."""
        name = self.settings.name
        metadata = hub.read_json(hub.locate(name, weights=False), "sumrank.json", required=False)
        tokenizer = Tokenizer.load(name)
        return tokenizer, self.settings.context_length or DecoderConfig.read(tokenizer.folder).context_length, metadata

    @abstractmethod
    def _connect(self, address: str) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _complete(self, connection: Connection, request: Request) -> Completion: ...

    @abstractmethod
    def _weights(self) -> str:
        """The best available identifier of the weights that the server holds."""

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
        """Every item's result, or a BackendError. Only consecutive attempts that finish no item count as retries."""
        pending, results = deque(range(len(items))), dict[int, Result]()
        # Once the retries have run out, calls fail at once until a server is back, so that a fallback is quick.
        retries, tries = 0 if self._given_up else self.settings.retries, 0
        with progress("generating", len(items), "text") as bar:
            shown = 0

            def finish(connection: Connection, index: int) -> None:
                results[index] = call(connection, items[index])

            def show_progress() -> None:
                """Runs on the calling thread, since the API server pauses or cancels requests at progress updates."""
                nonlocal shown
                news = len(results) - shown
                shown += news
                bar.update(news)

            failures: dict[str, str] = {}
            while pending:
                self._wait_out_holds(failures)
                finished, failures = len(results), {}
                while pending and (live := self._live(failures)):
                    failures |= self._drain(pending, live, finish, show_progress)
                if len(results) > finished:
                    self._given_up, retries, tries = False, self.settings.retries, 0
                elif tries == retries:
                    raise self._give_up(f"answered after {tries} retries", failures)
                if pending:
                    time.sleep(min(FIRST_PAUSE * 2 ** min(tries, 16), LONGEST_PAUSE))
                    tries += len(results) == finished
        self._addresses.rotate()  # spreads calls that are too small to reach every address
        return [results[index] for index in range(len(items))]

    def _hold(self, address: str) -> float:
        """The seconds left of the Retry-After wait of `address`, which applies to every thread and every later call."""
        return max(self._held_until.get(address, -math.inf) - time.monotonic(), 0)

    def _live(self, failures: Mapping[str, str]) -> list[str]:
        return [address for address in list(self._addresses) if address not in failures and not self._hold(address)]

    def _wait_out_holds(self, failures: Mapping[str, str]) -> None:
        """Sleep until some address may be tried, or fail at once if that is too far off."""
        hold = min(map(self._hold, self.settings.addresses))
        if hold > (0 if self._given_up else self.settings.max_retry_after):
            raise self._give_up(f"takes requests for another {math.ceil(hold)} s (Retry-After)", failures)
        if hold:
            time.sleep(hold)

    def _give_up(self, reason: str, failures: Mapping[str, str]) -> BackendError:
        self._given_up = True
        causes = "; ".join(f"{address}: {cause}" for address, cause in failures.items())
        return BackendError(f"no server of {self.settings.name} {reason}" + (f": {causes}" if causes else ""))

    def _drain(
        self,
        pending: deque[int],
        addresses: list[str],
        finish: Callable[[Connection, int], None],
        tick: Callable[[], None],
    ) -> dict[str, str]:
        """Process `pending`, and return the addresses that failed. A worker that fails requeues its item and exits."""
        failures = {}

        def work(address: str, connection: Connection) -> None:
            while not self._hold(address):
                try:
                    index = pending.popleft()
                except IndexError:
                    return
                try:
                    finish(connection, index)
                except TransientError as error:
                    failures[address] = str(error)
                    if error.retry_after > self._hold(address):
                        self._held_until[address] = time.monotonic() + error.retry_after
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
                workers = {pool.submit(work, *server) for server in itertools.islice(itertools.cycle(servers), count)}
                while workers:
                    done, workers = wait(workers, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for worker in done:
                        worker.result()
                    tick()
            except BaseException:
                pending.clear()  # stops the other workers, after Ctrl-C too
                raise
        return failures
