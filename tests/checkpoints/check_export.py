"""Compare an export, as transformers (and peft, for an adapter) loads it, with logits from our decoder.

usage: python tests/checkpoints/check_export.py EXPORT LOGITS.npz      (needs torch and transformers)
"""

import sys

import numpy as np
import torch
import transformers

folder, ours = sys.argv[1], np.load(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
with torch.no_grad():
    logits = model(torch.tensor(ours["tokens"])[None]).logits[0].numpy()
np.testing.assert_allclose(logits[:, : ours["logits"].shape[1]], ours["logits"], atol=1e-4, rtol=1e-4)
