"""Quoting mode in training: the prompts, the allowed tokens and the probabilities are those of inference."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from etils import epath
from hypothesis import given, settings
from hypothesis import strategies as st

from sumrank_jax import SumRank
from sumrank_jax.data.records import Document
from sumrank_jax.generation.base import Completion
from sumrank_jax.generation.engine import Engine
from sumrank_jax.model.packing import Family
from sumrank_jax.pipeline import Shortlist, ShortlistSettings
from sumrank_jax.rank.simple import BlockMatching
from sumrank_jax.summarize.llm import LLMSummarizer, SummaryOptions
from sumrank_jax.summarize.refusal import REFUSAL
from sumrank_jax.training.datasets import Cache
from sumrank_jax.training.losses import CrossEntropy, Grpo, advantages
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.prompting import Prompter
from sumrank_jax.training.reward import RewardRules, Trial, reward
from sumrank_jax.training.rollouts import free_tokens, reinforce, roll_out, weights_of
from sumrank_jax.training.sft import example
from sumrank_jax.training.teach import Lesson
from sumrank_jax.training.trainer import StepSettings, Trainer
from tests.plain import plain_logits
from tests.scripted_models import ScriptedModel

DOCUMENT = Document("d", "Ada keeps bees. Ada plays chess.\nBo grows figs.", "Ada keeps bees.")
PIECES = [
    "Ada keeps bees.",
    "Owls hunt",
    "A WARNING IN CAPITALS!",
    "\n",
    "\n\n",
    "- item",
    "蜜蜂。",
    "\x1f",
    "…",
    "Dr.",
]


def policy(**changes):
    prompt = {"template": "{query}\n{document}", "document_tokens": 64} | changes.pop("prompt", {})
    return PolicySettings(name="random:tiny", dtype="float32", mesh={"fsdp": 1}, mode="quote", prompt=prompt, **changes)


def excerpt(prompter, document=DOCUMENT):
    return prompter.excerpts([("bees", document)], None)[0]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20).map(" ".join),
    st.sampled_from(["", "Ada keeps bees.", "A long\ntitle, which is cut short"]),
    st.sampled_from(["head", "selective"]),
)
def test_a_stored_excerpt_gives_the_prompt_and_sentences_of_inference(text, title, reading):
    own, document = policy(prompt={"reading": reading}), Document("d", text, title)
    prompter, offer = Prompter.of(own), own.reader().offer("bees", document, own.max_tokens)
    task = prompter.task("bees", excerpt(prompter, document))
    assert (task.request.prompt, task.offer.quoting.sentences) == (offer.tokens, offer.quoting.sentences)


def test_with_a_shortlist_the_policy_reads_what_it_does_in_inference(tmp_path):
    own = policy(shortlist={"kind": "block-matching", "block_words": 4}, prompt={"document_tokens": 16})
    documents = [
        Document("a", "Owls hunt mice. Bees make honey. Figs are ripe."),
        Document("b", "Carp swim. So do bees."),
    ]
    model, prompter = ScriptedModel(tokenizer=own.tokenizer), Prompter.of(own)
    model._complete = lambda request: Completion(tuple(own.tokenizer.encode(REFUSAL)))
    shortlist = Shortlist(own.shortlist.build(), ShortlistSettings(ranker=own.shortlist))
    SumRank(LLMSummarizer(model, SummaryOptions(**dict(own.reading()))), BlockMatching(), shortlist=shortlist).rank(
        "bees honey", documents
    )
    excerpts = prompter.excerpts([("bees honey", each) for each in documents], Cache(epath.Path(tmp_path)))
    prompts = [prompter.task("bees honey", each).request.prompt for each in excerpts]
    assert prompts == [request.prompt for request in model.batches[0]]
    assert "Bees make honey." in excerpts[0] and "Owls" not in excerpts[0]


@pytest.fixture(scope="module")
def trainer():
    return Trainer(policy().load(0), StepSettings(), 10)


def renormalised(weights, family, temperature=1.0):
    """Each continuation's log-probabilities among its allowed tokens, from the plain decoder."""
    for tokens, allowed in zip(family.continuations, family.allowed, strict=True):
        logits = np.asarray(plain_logits(weights, [*family.prompt, *tokens]))[len(family.prompt) - 1 :] / temperature
        yield np.array(
            [row[t] - np.logaddexp.reduce(row[ids]) for row, t, ids in zip(logits, tokens, allowed, strict=False)]
        )


@pytest.mark.parametrize(
    ("taught", "quoted"),
    [
        ("Ada plays chess. Bo grows figs.", "Ada plays chess.\nBo grows figs."),
        ("She is fond of chess", "Ada plays chess."),
        (REFUSAL, REFUSAL),
    ],
)
def test_sft_teaches_the_choice_among_the_allowed_tokens(trainer, taught, quoted):
    prompter = Prompter.of(policy())
    family = example(Lesson("bees", excerpt(prompter), taught), prompter)
    assert prompter.task("bees", excerpt(prompter)).summary(family.continuations[0]) == quoted
    [expected], [free] = renormalised(trainer.weights, family), free_tokens(family)
    _, terms = trainer.gradients(CrossEntropy(), [family], weight=weights_of([family], "token"))
    assert terms["loss"] == pytest.approx(-expected[free].mean(), rel=1e-4) and not expected[~free].any()


def test_the_sampler_and_the_loss_renormalise_alike(trainer):
    prompter = Prompter.of(policy())
    task, blank = (prompter.task("bees", excerpt(prompter, each)) for each in (DOCUMENT, Document("", " ")))
    requests = [replace(each.request, temperature=0.7) for each in (task, blank)]
    groups = roll_out(Engine(trainer.snapshot()), requests, 8)
    assert len({task.summary(each.tokens) for each in groups[0].rollouts}) > 2
    assert {blank.summary(each.tokens) for each in groups[1].rollouts} == {REFUSAL}
    family = groups[0].family
    reference = trainer.logprobs(trainer.weights, [group.family for group in groups], 0.7)
    for rollout, ours, plain in zip(
        groups[0].rollouts, reference[0], renormalised(trainer.weights, family, 0.7), strict=True
    ):
        np.testing.assert_allclose([rollout.logprobs, ours], [plain, plain], atol=1e-4)
    [[unconstrained, *_]] = trainer.logprobs(trainer.weights, [Family(family.prompt, family.continuations)], 0.7)
    assert unconstrained.sum() < reference[0][0].sum() - 3
    rewards = np.arange(8.0)
    terms = reinforce(trainer, Grpo(0.001, 0.1, 0.7, "sequence"), "token", groups, [rewards, [1] * 8], reference)
    counts = np.array([free.sum() for free in free_tokens(family)])
    assert terms["loss"] == pytest.approx(-advantages(rewards) @ counts / counts.sum(), abs=1e-4)
    assert terms["clip_fraction"] == 0 and terms["kl"] < 1e-8 and terms["gradient_norm"] > 0.01


def test_a_quote_that_mentions_the_refusal_is_none():
    said = "The audit ended with no relevant information found."
    trial = Trial("audit", ("", "Owls."), (1, 0), 0, said, said, quoted=True)
    assert trial.passages()[1][0] == said and reward(trial, [0, 1], RewardRules()) == 1


def test_the_tiny_recipe_learns_to_refuse_and_to_quote_the_evidence(tmp_path):
    """On one device, as in the training notebook, which then finds its programs in the cache."""
    command = [sys.executable, "-m", "sumrank_jax.cli", "train", "all", "--config=tiny", f"--output={tmp_path}"]
    command.append("--set=train.grpo.reward=[{kind: rank}, {kind: evidence}]")
    run = subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    start, *steps = map(json.loads, (tmp_path / "grpo/metrics.jsonl").read_text().splitlines())
    early, late = (np.mean([line["reward"] for line in part]) for part in (steps[:3], steps[-3:]))
    assert late > early + 0.1 and steps[-1]["dev_ndcg"] > start["dev_ndcg"] + 0.2 and "no signal" not in run.stderr
    assert steps[-1]["dev_verbatim"] == 1 and steps[-1]["dev_holds_evidence"] > start["dev_holds_evidence"] + 0.4
    options = SumRank.load(
        "block-matching", [f"summarizer={{kind: llm, model: {{name: {tmp_path}}}}}"]
    ).summarizer.options
    assert (options.mode, options.max_tokens) == ("quote", 32)
