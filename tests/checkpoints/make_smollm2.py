"""Record what transformers writes with the real SmolLM2-135M, greedily and in float32.

usage: python tests/checkpoints/make_smollm2.py      (needs torch and transformers)
"""

import json
from pathlib import Path

import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Name three uses of a lighthouse.", "  Translate: 你好,\n\n世界 🙂 "]

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
cases = []
for question in QUESTIONS:
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True
    ).input_ids
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)[0, len(prompt) :].tolist()
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    cases.append(json.dumps({"question": question, "prompt": prompt, "tokens": tokens, "text": text}) + "\n")
Path(__file__).with_name("smollm2.jsonl").write_text("".join(cases))
