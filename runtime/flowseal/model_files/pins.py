"""The model files, by hash, and those built from them. The weights hold for exactly these."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Download:
    repo: str
    filename: str
    sha256: str
    size: int

    def path(self, folder: Path) -> Path:
        return folder / self.repo / self.filename


EMBEDDER = Download(
    "Xenova/all-MiniLM-L6-v2",
    "onnx/model_quantized.onnx",
    "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    22_972_370,
)
EMBEDDER_TOKENS = Download(
    "Xenova/all-MiniLM-L6-v2",
    "tokenizer.json",
    "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    711_661,
)
NLI = Download(
    "cross-encoder/nli-deberta-v3-xsmall",
    "model.safetensors",
    "4e4fc4977f8d29d2a164255c8f69b9d6c158deeb309bb5e70445b94666ccd9e9",
    283_353_172,
)
NLI_TOKENS = Download(
    "cross-encoder/nli-deberta-v3-xsmall",
    "tokenizer.json",
    "5124ef2ead1a10a717703bc436de7f353da76d6340e4587719b42b1693707964",
    8_656_624,
)
MULTILINGUAL = Download(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "model.safetensors",
    "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    470_641_600,
)
MULTILINGUAL_TOKENS = Download(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "tokenizer.json",
    "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
    9_081_518,
)

DOWNLOADS = (EMBEDDER, EMBEDDER_TOKENS, NLI, NLI_TOKENS, MULTILINGUAL, MULTILINGUAL_TOKENS)

# A change to what is derived needs a new number, so that an older folder is built again.
_VERSION = 1


def nli_graph(folder: Path) -> Path:
    # onnxruntime maps a graph's weights only from the graph's own folder.
    return NLI.path(folder).with_name(f"graph-{_VERSION}.onnx")


def word_vectors(folder: Path) -> Path:
    return EMBEDDER_TOKENS.path(folder).with_name(f"words-{_VERSION}.npy")


def multilingual_graph(folder: Path) -> Path:
    return MULTILINGUAL.path(folder).with_name(f"graph-{_VERSION}.onnx")


def multilingual_pieces(folder: Path) -> Path:
    return MULTILINGUAL.path(folder).with_name(f"pieces-{_VERSION}.txt")
