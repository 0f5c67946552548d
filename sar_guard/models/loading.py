"""Where a model runs, in what precision, and whether it must be downloaded first."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from sar_guard.core import extras
from sar_guard.core.errors import ModelLoadError, logger

T = TypeVar("T")

DEFAULT_SIMILARITY = "cross-encoder/stsb-distilroberta-base"
DEFAULT_ENTAILMENT = "cross-encoder/nli-deberta-v3-small"
DEFAULT_STANCE = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
_REVISIONS = {
    DEFAULT_SIMILARITY: "6b71347df6e2b34246b53e06d6bce70ef67de368",
    DEFAULT_STANCE: "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
}
PRECISIONS = ("auto", "float32", "float16", "bfloat16")
PAIR_PRECISIONS = (*PRECISIONS, "int8")

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
# Only torch's own allocator has a class for it. cuBLAS and cuDNN give a status, also when they cannot even start.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|_ALLOC(ATION)?_FAILED|CUBLAS_STATUS_NOT_INITIALIZED")


def revision_of(name: str) -> str | None:
    """A default model is pinned, so that no score moves with an upload, and so that it loads with no network."""
    return _REVISIONS.get(name)


def file_of(name: str, file: str) -> Path:
    """Of a model on the hub, or in a folder."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return (
            Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file, revision=revision_of(name)))
        )
    except RemoteEntryNotFoundError:
        raise FileNotFoundError(f"it has no {file}") from None


def checked_device(device: str) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise ValueError(f"device must be auto, cpu, mps, cuda or cuda:N, not {device!r}")
    return device


def checked_precision(precision: str, allowed: tuple[str, ...] = PRECISIONS) -> str:
    if precision not in allowed:
        raise ValueError(f"precision must be one of {', '.join(allowed)}, not {precision!r}")
    return precision


def arithmetic_of(precision: str) -> str:
    """`int8` is for some products alone."""
    return "float32" if precision in ("auto", "int8") else precision


def require_local(what: str) -> None:
    if not _has_local():
        raise ModelLoadError(f"{what} needs the local extra; {extras.how_to_install('local')}")


def _has_local() -> bool:
    try:
        return extras.is_installed("local") and bool(import_module("torch"))
    except (ImportError, OSError):  # A broken torch must not stop the models that need none.
        return False


def pick_device(device: str) -> str:
    if device == "cpu" or (device == "auto" and not _has_local()):
        return "cpu"
    require_local(f"device={device!r}")
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*(["cuda"] if gpus else []), *gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if device == "auto":
        return present[0]
    if device not in present:
        raise ModelLoadError(f"device {device!r} is not available; this machine has {', '.join(present)}")
    return device


def on_device(device: str, name: str, load: Callable[[str], T]) -> T:
    """`load` on the device that is picked. Under `auto`, a GPU with no room gives way to the CPU."""
    picked = pick_device(device)
    try:
        return load(picked)
    except Exception as error:
        if device != "auto" or picked == "cpu" or not is_out_of_memory(error):
            raise
    import torch

    gc.collect()  # Give back the part that did fit: whatever fills the GPU needs it more.
    torch.get_device_module(picked).empty_cache()
    logger.warning("sar-guard: the GPU has no room for the model %s, so it runs on the CPU", name)
    return load("cpu")


def is_out_of_memory(error: Exception) -> bool:
    said = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return bool(said) or isinstance(error, MemoryError)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Announce a download, and turn the many ways in which loading fails into one error."""
    from huggingface_hub import try_to_load_from_cache

    try:
        if not Path(name).is_dir():
            if name.startswith(("/", ".", "~")):
                raise FileNotFoundError("there is no such folder")
            cached = (try_to_load_from_cache(name, file, revision=revision_of(name)) for file in _WEIGHT_FILES)
            if not any(isinstance(path, str) for path in cached):
                logger.warning("sar-guard: downloading the model %s (first use only)", name)
        yield
    except ModelLoadError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelLoadError(f"could not load the model {name!r}: {cause}") from error
