"""Writes a small llama model with random weights, for llama-server in tests and benchmarks.

Its tokenizer is byte-level BPE with a single merge, so any prompt costs about a token a byte.
It only ever emits lower-case letters and spaces: its output is valid UTF-8 and runs to max_tokens.
"""

import argparse
import string
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

CONTEXT = 8192
HEAD_WIDTH = 32
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def byte_tokens() -> list[str]:
    """GPT-2's spelling of each byte: itself if it is visible, else the next code point from 256."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    return [chr(byte if byte in visible else next(spare)) for byte in range(256)]


def add_tokenizer(writer: gguf.GGUFWriter) -> int:
    """Returns the size of the vocabulary, in which a byte's token number is its value."""
    ordinary = [*byte_tokens(), "th"]  # llama.cpp refuses a BPE tokenizer with no merge at all
    tokens = ordinary + SPECIAL_TOKENS
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_merges(["t h"])
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(ordinary) + [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    )
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)
    return len(tokens)


def add_weights(writer: gguf.GGUFWriter, vocabulary: int, width: int, layers: int) -> None:
    generator = np.random.default_rng(0)

    def noise(rows: int, columns: int) -> NDArray[np.float32]:
        return generator.normal(0, 0.1 / columns**0.5, (rows, columns)).astype(np.float32)

    # Every token carries a large first coordinate, which the small random layers cannot cancel.
    # The output layer turns it into a bias towards letters and spaces.
    embedding, output = noise(vocabulary, width), noise(vocabulary, width)
    embedding[:, 0] = 100
    output[:, 0] = -10
    output[list(f"{string.ascii_lowercase} ".encode()), 0] = 10

    unit = np.ones(width, np.float32)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output_norm.weight", unit)
    writer.add_tensor("output.weight", output)
    for layer in range(layers):
        tensors = {
            "attn_norm": unit,
            "ffn_norm": unit,
            **{f"attn_{name}": noise(width, width) for name in ("q", "k", "v", "output")},
            "ffn_gate": noise(4 * width, width),
            "ffn_up": noise(4 * width, width),
            "ffn_down": noise(width, 4 * width),
        }
        for name, tensor in tensors.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", tensor)


def write_model(path: Path, size: int = 1) -> None:
    """The model is 64 * size wide and 2 * size deep: about 0.5 MB * size cubed."""
    width, layers = 64 * size, 2 * size
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("tiny")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(4 * width)
    writer.add_head_count(width // HEAD_WIDTH)
    writer.add_head_count_kv(width // HEAD_WIDTH)
    writer.add_rope_dimension_count(HEAD_WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    add_weights(writer, add_tokenizer(writer), width, layers)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the GGUF file to write")
    parser.add_argument("--size", type=int, default=1, help="work per token grows with its cube")
    arguments = parser.parse_args()
    write_model(arguments.path, arguments.size)
