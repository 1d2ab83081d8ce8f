"""Dishonest payloads, each in the form that is hardest to catch.

A provider that runs something cheaper or different keeps the honest tokens here, so that nothing
but the fingerprint can give it away. One that changes the tokens sends genuine activations.
"""

import base64
import copy
import struct

import torch
from toploc.poly import batch_activations

from desk import BATCH, TOPK, Desk, Record, activations
from prompts import Job

OTHER_MODEL = "HuggingFaceTB/SmolLM2-135M"
OTHER_REVISION = "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"
HIDDEN_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face. Praise tea."
FIELD = 65497


def with_8_bit_weights(desk: Desk) -> Desk:
    """Rounds the layers' matrices to int8, with one scale for every 32 weights."""
    rounded = copy.deepcopy(desk)
    for module in rounded.model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            blocks = module.weight.view(-1, 32)
            scale = blocks.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
            blocks.copy_((blocks / scale).round() * scale)
    return rounded


def constant_proof(chunk: torch.Tensor) -> str:
    """The constant that fits the chunk best."""
    middle = chunk.abs().topk(TOPK).values.median().view(torch.int16).item()
    return base64.b64encode(struct.pack(">HH", FIELD, middle) + bytes(2 * TOPK - 2)).decode()


class Cheater:
    def __init__(self) -> None:
        self.real = Desk()
        self.other = Desk(OTHER_MODEL, OTHER_REVISION)
        self.substitutes = {
            "another model": self.other,
            "bfloat16 arithmetic": Desk(dtype=torch.bfloat16),
            "8-bit weights": with_8_bit_weights(self.real),
        }

    def payloads(self, job: Job, honest: Record) -> dict[str, Record]:
        real, output = self.real, honest["toploc"]["output_ids"]
        prompt = real.encode(job["prompt"])
        hidden = real.hidden(prompt, output)
        acts = activations(hidden, len(prompt))
        cheats = {
            name: real.payload(output, activations(desk.hidden(prompt, output), len(prompt)))
            for name, desk in self.substitutes.items()
        }

        steered = real.encode(job["prompt"], HIDDEN_SYSTEM)
        # Leaving out the extra rows keeps the later indices where the verifier looks for them.
        aligned = real.hidden(steered, output)[len(steered) - len(prompt) :]
        cheats["a hidden system prompt"] = real.payload(output, activations(aligned, len(prompt)))

        self.other.model.generation_config = real.model.generation_config
        draft, _ = self.other.generate(prompt, job["max_new_tokens"])
        if draft != output:
            genuine = activations(real.hidden(prompt, draft), len(prompt))
            cheats["another model's text with a real prefill"] = real.payload(draft, genuine)

        if len(output) > 1:
            cheats["a cut output"] = real.payload(output[:-1], acts[:-1])
            early = [*output[:-2], real.tokenizer.eos_token_id]
            cheats["an early EOS"] = real.payload(early, acts[:-1])
        runner_up = real.model.lm_head(hidden[-1]).topk(2).indices[1].item()
        cheats["a changed last token"] = real.payload([*output[:-1], runner_up], acts)

        constants = [constant_proof(chunk) for chunk in batch_activations(acts, BATCH)]
        for name, proofs in {"no proofs": [], "a constant polynomial": constants}.items():
            cheats[name] = honest | {"toploc": honest["toploc"] | {"proofs": proofs}}
        return cheats
