"""The stance of one text on another: from 1, where it entails it, through 0, to -1, where it denies it."""

from sar_guard.models.loading import arithmetic_of, loading, on_device
from sar_guard.models.similarity.checkpoint import checkpoint_of, is_deberta_v3, labels_of, read_config
from sar_guard.models.similarity.logits import stance_reading
from sar_guard.models.similarity.pair_classifier import PairClassifier
from sar_guard.models.similarity.protocol import PairModel

_MOST_TOKENS = 256


def load(name: str, device: str, precision: str) -> PairModel | None:
    """None unless it is a DeBERTa-v3 with labels for entailment and contradiction."""
    with loading(name):
        config = read_config(name)
        read = stance_reading(labels_of(config))
        if not (read and is_deberta_v3(config) and (checkpoint := checkpoint_of(name, config))):
            return None
        exact = arithmetic_of(precision)
        return on_device(device, name, lambda picked: PairClassifier(checkpoint, read, picked, exact, _MOST_TOKENS))
