"""The model, the text, and one device's training."""

from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALPHA, LEARNING_RATE = 16, 1e-3
STEPS, BATCH, TOKENS = 3, 2, 64
HELD_OUT = 32


def base_model() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)


def with_adapter(rank: int) -> Any:
    config = peft.LoraConfig(r=rank, lora_alpha=ALPHA, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return peft.get_peft_model(base_model(), config)


def read_text(devices: int) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Cuts the language reference that comes with Python into a stretch for each device, and held-out sequences."""
    # Topics repeat each other's paragraphs, which would put held-out text among the training text.
    paragraphs = dict.fromkeys(paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokens = torch.tensor(tokenizer("\n\n".join(paragraphs), verbose=False).input_ids)
    sequences = tokens.unfold(0, TOKENS, TOKENS)
    held_out = torch.zeros(len(sequences), dtype=torch.bool)
    held_out[torch.linspace(0, len(sequences) - 1, HELD_OUT).long()] = True
    return list(sequences[~held_out].chunk(devices)), sequences[held_out]


def fit(model: Any, text: torch.Tensor, seed: int) -> float:
    """Trains for one round, and gives the mean loss."""
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], LEARNING_RATE)
    order = torch.randperm(len(text), generator=torch.Generator().manual_seed(seed))
    total = 0.0
    for batch in text[order[: STEPS * BATCH]].split(BATCH):
        optimizer.zero_grad()
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / STEPS


def loss_on(model: Any, text: torch.Tensor) -> float:
    """Gives the mean cross-entropy of a token."""
    with torch.no_grad():
        return float(torch.stack([model(input_ids=batch, labels=batch).loss for batch in text.split(8)]).mean())
