"""The peer's side of ../accelerator.py: transformers and plain PyTorch steps, on the same sizes."""

import importlib.util
import json
import sys
import time
from types import SimpleNamespace

if missing := [name for name in ("torch", "transformers", "peft") if not importlib.util.find_spec(name)]:
    print(json.dumps({"transformers_skipped": f"{sys.executable} lacks {', '.join(missing)}"}))
    sys.exit()

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Qwen2Config

work = SimpleNamespace(**json.loads(sys.argv[1]))
device = "cuda" if torch.cuda.is_available() else "cpu"


def new_model(dtype):
    with torch.device(device):
        return AutoModelForCausalLM.from_config(Qwen2Config(**work.config), dtype=dtype)


def measure(name, run, settings):
    """The best of the settings that fit in memory, each after a run that warms it up."""
    seconds = {}
    for setting in settings:
        try:
            for _ in range(2):
                start = time.perf_counter()
                run(setting)
                if device == "cuda":
                    torch.cuda.synchronize()
                taken = time.perf_counter() - start
            seconds[setting] = taken
        except torch.OutOfMemoryError:
            model.zero_grad()
        torch.cuda.empty_cache()
    best = min(seconds, key=seconds.get)
    print(json.dumps({f"transformers_{name}": {"seconds": round(seconds[best], 5), "batch": best}}), flush=True)


def texts(count, length):
    return torch.randint(1, 256, (count, length), device=device)


def generate(prompts, **options):
    lengths = {"min_new_tokens": work.new, "max_new_tokens": work.new}
    with torch.autocast(device, torch.bfloat16, enabled=model.dtype != torch.bfloat16):
        return model.eval().generate(prompts, attention_mask=torch.ones_like(prompts), **lengths, **options)


def logprobs(model, sequences):
    with torch.autocast(device, torch.bfloat16):
        logits = model(sequences[:, :-1], logits_to_keep=work.new, use_cache=False).logits
    return logits.float().log_softmax(-1).gather(-1, sequences[:, -work.new :, None])[..., 0]


def update():
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.step()
    optimizer.zero_grad()


def sft(micro_batch):
    for part in texts(work.batch, work.tokens).split(micro_batch):
        (-logprobs(model.train(), part).sum() / (work.batch * work.new)).backward()
    update()


def grpo(micro_batch):
    sequences = generate(texts(1, work.tokens).repeat(work.rollouts, 1), do_sample=True, top_k=0)
    rewards = torch.arange(float(work.rollouts), device=device)[:, None]
    advantages = (rewards - rewards.mean()) / rewards.std()
    for part, advantage in zip(sequences.split(micro_batch), advantages.split(micro_batch), strict=True):
        with torch.no_grad():
            before = logprobs(reference, part)
        now = logprobs(model.train(), part)
        ratio, gap = (now - now.detach()).exp(), before - now
        gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage) - 0.001 * (gap.expm1() - gap)
        (-gain.mean(1).sum() / work.rollouts).backward()
    update()


model = reference = new_model(torch.bfloat16)
for name, tokens in (("generate", work.tokens), ("selective", work.selective)):
    prompts = texts(work.prompts, tokens)
    measure(name, lambda batch, all=prompts: [generate(part) for part in all.split(batch)], {work.prompts, 50})
if work.lora:
    model = get_peft_model(new_model(torch.bfloat16), LoraConfig(r=work.lora, target_modules="all-linear"))
else:
    model = new_model(torch.float32)
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(trained, 1e-6, fused=True)
measure("sft", sft, (2, 4))
measure("grpo", grpo, (2, 4))
