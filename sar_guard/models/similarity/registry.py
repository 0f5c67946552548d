"""From what a user passes as `similarity=` to a model that is ready."""

import os
from functools import cache

from sar_guard.core import extras
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.urls import checked_url, is_url, without_password
from sar_guard.core.waiting import untimed
from sar_guard.models.forks import ForkSafeLock
from sar_guard.models.loading import DEFAULT_ENTAILMENT, DEFAULT_SIMILARITY, DEFAULT_STANCE
from sar_guard.models.similarity.protocol import AsStance, CustomSimilarity, PairModel, Similarity

HIDDEN_STATES = "hidden-states:"
CUSTOM = "custom:"

SimilaritySource = str | os.PathLike[str] | Similarity

_registered: dict[str, Similarity] = {}
_loading = ForkSafeLock()


def register_similarity(name: str, similarity: Similarity) -> None:
    """Give a similarity function a name, which `SARGuard(similarity=name)` then accepts.

    ```python
    register_similarity("spelling", lambda pairs: [SequenceMatcher(None, a, b).ratio() for a, b in pairs])
    ```

    Args:
        name: Any name. It wins over a hub model or a folder of the same name.
        similarity: The function, as `Similarity` describes it.
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a similarity needs a name, not {name!r}")
    if not callable(similarity):
        raise TypeError("a similarity is a function from a list of text pairs to a list of scores")
    _registered[name] = similarity


class LazyModel:
    """Loads on the first call. Guards that name the same model share one copy.

    A service is named for its model once that is known, and must serve `expected` if that is given.
    """

    def __init__(
        self, keyword: str, source: SimilaritySource, device: str, precision: str, expected: str | None = None
    ) -> None:
        self._keyword, self._expected = keyword, expected
        if isinstance(source, str | os.PathLike):
            source = os.fspath(source)
            if not source.strip():
                raise ValueError(f"{keyword} must not be empty")
            self.name, source = source, _registered.get(source, source)
            if is_url(source):
                self.name = expected or without_password(checked_url(keyword, self.name))
        elif isinstance(source, type) or not callable(source):
            raise TypeError(f"{keyword} must be a hub name, a folder, a URL or a Similarity, not {source!r}")
        else:
            self.name = CUSTOM + getattr(source, "__name__", type(source).__name__)
        self._source = source
        self.is_a_function = not isinstance(source, str | PairModel)
        self._placement = (device, precision)
        self._model: PairModel | None = None

    @property
    def loaded(self) -> bool:
        return self._model is not None

    @property
    def is_remote(self) -> bool:
        return is_url(self._source)

    @property
    def may_lack_its_extra(self) -> bool:
        """Whether only loading it can tell that it runs in this install."""
        if self.loaded or self.is_remote or not isinstance(self._source, str):
            return False
        device, precision = self._placement
        is_default = self._source in (DEFAULT_SIMILARITY, DEFAULT_STANCE, DEFAULT_ENTAILMENT)
        needs_none = is_default and device in ("auto", "cpu") and precision in ("auto", "float32")
        return not (needs_none or extras.is_installed("local"))

    def __call__(self) -> PairModel:
        if self._model is None:
            with untimed():
                self._model = self._load()
        return self._model

    def _load(self) -> PairModel:
        if self.is_remote:
            return self._connect(str(self._source))
        if isinstance(self._source, str):
            with _loading:
                return _load_named(self._source, *self._placement)
        if isinstance(self._source, PairModel):
            return self._source
        if any(base.__module__.startswith("sentence_transformers") for base in type(self._source).__mro__):
            from sar_guard.models.similarity.transformer_models import adapt

            return adapt(self._source)
        return CustomSimilarity(self._source)

    def _connect(self, url: str) -> PairModel:
        from sar_guard.models.similarity.remote.service_detection import connect

        model = connect(url, shown := without_password(url))
        if self._keyword == "entailment" and not model.may_entail:
            raise ModelLoadError(f"{shown} serves no entailment model; start one whose --similarity is such a model")
        if self._expected not in (None, model.name, shown):
            served = repr(model.name) if model.name else "a model that it does not name"
            raise ModelLoadError(f"{shown} serves {served}, but the profile was calibrated with {self._expected!r}")
        self.name = self._expected or model.name or shown
        return model


class LazyStance(LazyModel):
    """Its scores are stances. Where a model gives one score, what it does not entail counts as denied."""

    service: LazyModel | None = None
    """A remote similarity, whose service is asked first."""

    def _load(self) -> PairModel:
        if self.service and (served := self.service().stances_by(self.name)):
            return served
        if isinstance(self._source, str) and not self.is_remote:
            with _loading:
                if model := _load_stance(self._source, *self._placement):
                    return model
        return self._as_stance(super()._load())

    def _as_stance(self, model: PairModel) -> PairModel:
        return AsStance(model)


class LazyChecker(LazyStance):
    """For documents, where silence is not denial: a score of 0 says that a passage does not settle the claim."""

    def _as_stance(self, model: PairModel) -> PairModel:
        return model


@cache
def _load_stance(name: str, device: str, precision: str) -> PairModel | None:
    from sar_guard.models.similarity.stance import load

    return None if name.startswith(HIDDEN_STATES) else load(name, device, precision)


@cache
def _load_named(name: str, device: str, precision: str) -> PairModel:
    from sar_guard.models.similarity.by_name import load

    return load(name, device, precision)
