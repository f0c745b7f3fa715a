"""Sentence embeddings from all-MiniLM-L6-v2, on the CPU."""

from collections.abc import Iterable

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Embedder:
    """The first one downloads the model (90 MB) to Hugging Face's cache. Threads can share it."""

    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests already run side by side
        weights = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def __call__(self, texts: list[str]) -> list[Iterable[float]]:
        return [self._embed(text) for text in texts]

    def _embed(self, text: str) -> Iterable[float]:
        """The mean of the tokens' vectors, as the model was trained."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        [[tokens]] = self._session.run(["last_hidden_state"], inputs)
        return list(tokens.mean(axis=0))
