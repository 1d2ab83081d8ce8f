"""The desk's rules on torch, transformers and toploc: the reference that hanse is held to."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from toploc import build_proofs_base64, verify_proofs_base64
from transformers import AutoModelForCausalLM, AutoTokenizer

from prompts import MODEL, REVISION, Job

Record = dict[str, Any]
TOPK, BATCH = 128, 8
MAX_MISMATCHES, MAX_MEAN, MAX_MEDIAN = 8, 10, 0


def read_records(path: Path) -> Iterator[Record]:
    if path.exists():
        with path.open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def append_record(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as lines:
        print(json.dumps(record), file=lines)


def activations(hidden: torch.Tensor, prompt_rows: int) -> list[torch.Tensor]:
    rows = hidden.to(torch.bfloat16)
    return [rows[:prompt_rows], *rows[prompt_rows:]]


class Desk:
    def __init__(
        self, name: str = MODEL, revision: str = REVISION, dtype: torch.dtype = torch.float32
    ) -> None:
        torch.set_grad_enabled(False)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=dtype)

    def encode(self, prompt: str, system: str | None = None) -> list[int]:
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": prompt})
        encoded = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True
        )
        return list(encoded["input_ids"])

    def hidden(self, prompt: list[int], output: list[int]) -> torch.Tensor:
        """The last hidden layer, from one pass over all but the last token."""
        result = self.model.model(torch.tensor([prompt + output[:-1]]), use_cache=False)
        rows: torch.Tensor = result.last_hidden_state[0]
        return rows

    def generate(self, prompt: list[int], limit: int) -> tuple[list[int], torch.Tensor]:
        ids = torch.tensor([prompt])
        result = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=limit,
            output_hidden_states=True,
            return_dict_in_generate=True,
        )
        hidden = torch.cat([step[-1][0] for step in result.hidden_states])
        return result.sequences[0, len(prompt) :].tolist(), hidden

    def payload(self, output: list[int], acts: list[torch.Tensor]) -> Record:
        proofs = build_proofs_base64(acts, decode_batching_size=BATCH, topk=TOPK)
        return {
            "output": self.tokenizer.decode(output, skip_special_tokens=True),
            "toploc": {"output_ids": output, "proofs": proofs, "topk": TOPK, "dbs": BATCH},
        }

    def prove(self, job: Job) -> Record:
        prompt = self.encode(job["prompt"])
        output, hidden = self.generate(prompt, job["max_new_tokens"])
        return self.payload(output, activations(hidden, len(prompt)))

    def verify(self, job: Job, payload: Record) -> str:
        """Returns "match", or the rule that failed."""
        prompt = self.encode(job["prompt"])
        output, proofs = payload["toploc"]["output_ids"], payload["toploc"]["proofs"]
        if payload["output"] != self.tokenizer.decode(output, skip_special_tokens=True):
            return "text differs"
        if len(proofs) != 1 + (len(output) + BATCH - 2) // BATCH:
            return "wrong proof count"
        hidden = self.hidden(prompt, output)
        if self.model.lm_head(hidden[len(prompt) - 1 :]).argmax(-1).tolist() != output:
            return "not the top choice"
        for found in verify_proofs_base64(activations(hidden, len(prompt)), proofs, BATCH, TOPK):
            if (
                found.exp_mismatches > MAX_MISMATCHES
                or found.mant_err_mean > MAX_MEAN
                or found.mant_err_median > MAX_MEDIAN
            ):
                return f"fingerprint mismatch: {found}"
        return "match"
