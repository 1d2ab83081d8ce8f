"""What transformers makes of awkward text and of other kinds of checkpoint: samples.py FOLDER."""

import argparse
import inspect
import random
import sys
import unicodedata
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedTokenizerFast

from desk import Desk, Record, append_record
from prompts import AWKWARD, MODEL, REVISION, Job, jobs

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
OTHER_TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if message.role == 'user' %}
{{ message['role'] | upper }}: {{ message.content }}{{ eos_token }}
    {% endif %}
{% endfor %}
{%- if add_generation_prompt and tools is none %} BOT:{% endif %}
{{ '>' }}
"""


def texts() -> list[str]:
    """Real prose and code, shuffled scraps of awkward text, and every assigned character."""
    rng = random.Random(2)
    real = [job["prompt"] for job in jobs()] + inspect.getsource(argparse).split("\n\n\n")
    scraps = [*"".join(AWKWARD), *" \t\n\r\x0b\x0c\x1c\x1f\x85\u180e\ufeff'" * 20, "<|im_end|>"]
    shuffled = ["".join(rng.choices(scraps, k=rng.randrange(30))) for _ in range(2000)]
    assigned = [c for c in map(chr, range(0x110000)) if unicodedata.category(c)[0] != "C"]
    if unicodedata.unidata_version > "15.0.0":
        # hanse refuses the newest letters, and Python tells only the age of the oldest.
        assigned = [c for c in assigned if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    framed = [f"  {c}'s" for c in assigned]
    return real + shuffled + ["".join(framed[i : i + 500]) for i in range(0, len(framed), 500)]


def text_samples(tokenizer: Any, as_declared: Tokenizer, prompts: list[str]) -> Record:
    rng = random.Random(3)
    encodings = []
    for prompt in prompts:
        chat = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(text, add_special_tokens=False)
        older = as_declared.encode(text, add_special_tokens=False).ids
        encodings.append({"prompt": prompt, "ids": [ids] if ids == older else [ids, older]})
    # Low ids are special tokens and single bytes, which make broken characters.
    outputs = [rng.choices(range(rng.choice([260, len(tokenizer)])), k=12) for _ in range(3000)]
    decodings = [{"ids": o, "text": tokenizer.decode(o, skip_special_tokens=True)} for o in outputs]
    return {"encodings": encodings, "decodings": decodings}


def llama3_style(words: Tokenizer) -> Any:
    words.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    words.model.ignore_merges = True
    words.add_tokens(["<think>", "<th"])
    wrap: Any = PreTrainedTokenizerFast
    return wrap(
        tokenizer_object=words,
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        chat_template=OTHER_TEMPLATE,
    )


def main(out: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    declared = Tokenizer.from_pretrained(MODEL, revision=REVISION)
    prompts = texts()
    append_record(out / "samples.jsonl", text_samples(tokenizer, declared, prompts))

    other = llama3_style(declared)
    variants: dict[str, tuple[Any, torch.dtype, Record]] = {
        "float32": (tokenizer, torch.float32, {"num_key_value_heads": 4, "head_dim": 80}),
        "float16": (tokenizer, torch.float16, {"tie_word_embeddings": True}),
        "llama3": (other, torch.bfloat16, {"rope_parameters": LLAMA3_ROPE}),
    }
    shape = {
        "vocab_size": len(other),
        "hidden_size": 160,
        "intermediate_size": 210,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "initializer_range": 0.1,
    }
    job = Job(model="a/b", revision=REVISION, prompt=jobs()[1]["prompt"], max_new_tokens=12)
    for name, (words, dtype, settings) in variants.items():
        torch.manual_seed(1)
        folder = out / name
        build: Any = AutoModelForCausalLM.from_config
        model = build(LlamaConfig.from_dict(shape | settings), dtype=dtype)
        model.save_pretrained(folder, max_shard_size="20MB")
        words.save_pretrained(folder)
        desk = Desk(str(folder))
        desk.tokenizer = AutoTokenizer.from_pretrained(folder)
        file = Tokenizer.from_file(str(folder / "tokenizer.json"))
        record = text_samples(desk.tokenizer, file, [*prompts[:1500:2], "<th<think> <think"])
        record |= {"folder": name, "job": job, "payload": desk.prove(job)}
        append_record(out / "samples.jsonl", record)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
