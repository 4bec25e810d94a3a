import json

from sumrank_jax.generation.base import Request
from sumrank_jax.generation.local import LocalSettings
from tests.plain import CHECKPOINTS


def test_smollm2_writes_what_it_does_in_transformers():
    engine = LocalSettings(name="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32").build()
    cases = [json.loads(line) for line in (CHECKPOINTS / "smollm2.jsonl").read_text().splitlines()]
    assert [engine.tokenizer.chat(case["question"]) for case in cases] == [case["prompt"] for case in cases]
    for case, completion in zip(cases, engine.generate([Request(case["prompt"], 24) for case in cases]), strict=True):
        assert list(completion.tokens) == case["tokens"]
        assert engine.tokenizer.decode(completion.tokens) == case["text"]
