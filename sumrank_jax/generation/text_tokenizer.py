"""A stand-in for the tokenizer of a hosted model, so that prompts are built and fitted as for any other model."""

import itertools
import re
from collections.abc import Sequence

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.model.tokenizer import Tokenizer

# About as many pieces as a real vocabulary gives for English, and more for most other text.
_PIECE = re.compile(r" ?[A-Za-z]{1,7}| ?[^\sA-Za-z0-9]|[ \t\r\n]{1,4}|.", re.DOTALL)
_END, _SYSTEM_END = 1, 2

# A server's tokenizer finds control tokens inside messages: <|im_end|>, <start_of_turn>, </s>, [INST] and the like.
_LIKE_CONTROL = re.compile(r"<(?=[^\s<>]{1,64}>)|\[(?=/?[A-Za-z_]{3,64}\])")
_BREAK = "\u200b"  # a zero-width space


class TextTokenizer(Tokenizer):
    """It needs no vocabulary, since a token's id is its own UTF-8 bytes. No text is lost, and counts are estimates."""

    def __init__(self) -> None:
        self.vocab_size, self.eos_id, self.stop_ids = 1 << 72, _END, frozenset([_END])

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [[_id(piece) for piece in _PIECE.findall(text)] for text in texts]

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(token.to_bytes(9).lstrip(b"\0")[1:] for token in tokens).decode(errors="surrogatepass")

    def truncate(self, text: str, max_tokens: int) -> str:
        first_cut = next(itertools.islice(_PIECE.finditer(text), max_tokens, None), None)
        return text[: first_cut.start()] if first_cut else text

    def chat(self, user: str, system: str | None = None, reply_start: str = "") -> list[int]:
        if reply_start:
            raise RecipeError("a hosted chat model can't be given the start of its reply")
        start = [] if system is None else [*self.encode(system), _SYSTEM_END]
        return start + self.encode(_LIKE_CONTROL.sub(rf"\g<0>{_BREAK}", user))

    def encode_layout(self, layout: str, fields: dict[str, str]) -> list[int]:
        raise RecipeError(
            "a hosted chat model's server applies the chat template, so its prompt can't have chat: false"
        )

    def messages(self, prompt: Sequence[int]) -> list[dict[str, str]]:
        """What `chat` encoded, as the chat-completions API takes it."""
        end = prompt.index(_SYSTEM_END) + 1 if _SYSTEM_END in prompt else 0
        system = [{"role": "system", "content": self.decode(prompt[:end])}] if end else []
        return [*system, {"role": "user", "content": self.decode(prompt[end:])}]

    def encode_reply(self, text: str) -> list[int]:
        """Encode a reply, without the zero-width spaces that `chat` inserted and the model may have copied."""
        return self.encode(re.sub(rf"(?<=[<\[]){_BREAK}", "", text))


def _id(piece: str) -> int:
    return int.from_bytes(b"\1" + piece.encode(errors="surrogatepass"))
