"""Downloads a small chat model, and writes it in llama.cpp's format for the real-model tests.

    python -m tools.local_model OUT.gguf

The model is published as safetensors. llama.cpp's own converter needs PyTorch, which is larger
than the model, so this one is built on the `gguf` package.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUANTIZED = gguf.GGMLQuantizationType.Q8_0


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    setters = {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }
    for key, setter in setters.items():
        setter(config[key])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids, controls = range(tokenizer.get_vocab_size()), tokenizer.get_added_tokens_decoder()
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for any byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(id) for id in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if id in controls else gguf.TokenType.NORMAL for id in ids]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for theirs, stored in SafetensorsLocal(folder / "model.safetensors").tensors.items():
        name, weights = names.get_name(theirs, try_suffixes=[".weight"]), as_floats(stored)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = weights[paired_rows(len(weights), head_size)]
        if weights.ndim == 1:  # llama.cpp takes a norm's weights only as floats
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, QUANTIZED), raw_dtype=QUANTIZED)


def as_floats(stored: LocalTensor) -> np.ndarray:
    kind = gguf.GGMLQuantizationType[stored.dtype]
    rows = np.asarray(stored.mmap_bytes()).reshape(*stored.shape[:-1], -1)
    return gguf.dequantize(rows, kind)


def paired_rows(rows: int, head_size: int) -> list[int]:
    """The order in which llama.cpp wants the rows of a query or key matrix.

    Rotary embeddings turn a head's rows in pairs. Hugging Face pairs each row with the one half a
    head further on, and llama.cpp with its neighbour.
    """
    half = head_size // 2
    return [
        head + row + offset
        for head in range(0, rows, head_size)
        for row in range(half)
        for offset in (0, half)
    ]


def main(target: Path) -> None:
    wanted = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_suffix(".partial")  # so that a run which is cut short caches nothing
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_settings(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
