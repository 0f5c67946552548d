import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import JSONResponse, PlainTextResponse

from sar_guard import Abstain, SARGuard, calibrate, get_verdict
from sar_guard.guard import engine_of
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.server import create_app
from tests.support.apps import leaks, sure
from tests.support.labelled import traces
from tests.support.scorers import TEI, VLLM, sigmoid
from tests.support.servers import free_port
from tests.support.service import until
from tests.support.traces import generation, trace

PASSAGE = (
    "Le caf\u00e9 d'\u00c9lo\u00efse \u00e0 Troms\u00f8 opened in 1871, and its regulars still argue about it. " * 5
)
SHORT = trace("It is in Paris", "In Lyon, I think", "It is in Paris", "Paris, France", generation("Nice", -2.0))
LONG = trace("Edda Holm did", generation("Her sister did", -1.0), question=PASSAGE + "Who opened it?")
ONLY_PREDICT = ("/predict",)


def by_length(pairs):
    """Logits between 0 and 1, which look like probabilities."""
    return [1 / (1 + abs(len(first) - len(second))) for first, second in pairs]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("sar_guard.models.similarity.remote.connection.BACKOFF_SECONDS", (0.001, 0.001))


@pytest.mark.models
def test_the_service_gives_the_local_scores(hosted):
    remote = SARGuard(similarity=hosted(create_app()), estimator=["sar", "cocoa"])
    local = SARGuard(estimator=["sar", "cocoa"])
    for each in (SHORT, LONG):
        found = remote.score(each)
        engine_of(local).models.similarity().memory._scores.clear()
        assert found.scores == pytest.approx(local.score(each).scores, abs=0.001)
    assert engine_of(remote).conditions(None).similarity == DEFAULT_SIMILARITY


@pytest.mark.models
def test_the_default_leaves_both_its_models_to_the_service(hosted):
    stored = trace(generation("The Louvre stands in the middle of old Paris.", -0.8), "It is in Lyon.", "In Paris.")
    app = f"""
import sys
from sar_guard import SARGuard
print(SARGuard(similarity={hosted(create_app())!r}).score({stored!r}).confidence, "torch" in sys.modules)
"""
    confidence, has_torch = subprocess.check_output([sys.executable, "-c", app], text=True).split()
    assert (float(confidence), has_torch) == (pytest.approx(SARGuard().score(stored).confidence, abs=1e-4), "False")


@pytest.fixture(scope="module")
def real_model():
    import torch
    from sentence_transformers import CrossEncoder
    from tokenizers import Tokenizer

    model = CrossEncoder(DEFAULT_SIMILARITY, device="cpu")
    tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    return lambda pairs: model.predict(pairs, activation_fn=torch.nn.Identity()).tolist(), DEFAULT_SIMILARITY, tokenizer


@pytest.mark.models
@pytest.mark.parametrize("kind", [TEI, VLLM])
def test_other_services_give_the_local_scores(hosted, real_model, kind):
    remote, local = SARGuard(estimator="sar", similarity=hosted(kind(*real_model).app())), SARGuard(estimator="sar")
    for each in (SHORT, LONG):
        assert remote.score(each).score == pytest.approx(local.score(each).score, abs=0.001)


@pytest.mark.models
def test_requests_that_wait_together_share_a_batch(hosted, monkeypatch):
    url, model = hosted(create_app()), engine_of(SARGuard()).models.similarity()
    forward, sizes, go = model._forward, [], threading.Event()
    monkeypatch.setattr(model, "_forward", lambda rows: (sizes.append(len(rows)), go.wait(60), forward(rows))[-1])
    pairs = [(f"Batch {number} is ready.", "It is ready" + " now" * number) for number in range(6)]

    with ThreadPoolExecutor(6) as pool:
        asked = [pool.submit(httpx.post, f"{url}/predict", json={"inputs": [pair]}, timeout=60) for pair in pairs]
        until(lambda: len(model._batcher._calls) == 6)
        go.set()

    assert (len(sizes) <= 2, sum(sizes)) == (True, 6)
    assert [each.result().json()[0][0]["score"] for each in asked] == pytest.approx(model._score(pairs), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "paths", "ending"),
    [(TEI, ONLY_PREDICT, ""), (TEI, ONLY_PREDICT, "/predict"), (VLLM, (), "/v1/"), (VLLM, ("/score",), "/score")],
)
def test_the_sigmoid_is_applied_once_and_the_order_kept(hosted, kind, paths, ending, caplog):
    remote = SARGuard(estimator="sar", similarity=hosted(kind(by_length).app(*paths)) + ending)
    local = SARGuard(estimator="sar", similarity=lambda pairs: list(map(sigmoid, by_length(pairs))))

    assert remote.score(SHORT).score == pytest.approx(local.score(SHORT).score)
    assert "tokenizer is unknown" in caplog.text


def test_entailment_is_picked_by_its_label(hosted):
    scorer = TEI(lambda pairs: [{"neutral": 1.0, "entailment": 1.0, "contradiction": 2.0}] * len(pairs))
    model = engine_of(SARGuard(entailment=hosted(scorer.app(*ONLY_PREDICT)))).models.entailment()
    assert model([("a", "b")]) == pytest.approx([0.21194], abs=1e-5)


@pytest.mark.parametrize("most", [32, 5])
def test_batches_keep_within_the_limit_and_pass_through_an_overload(hosted, most, monkeypatch):
    monkeypatch.setenv("SAR_GUARD_SIMILARITY_KEY", "sesame")
    scorer, pairs = TEI(by_length), [("a" * length, "b") for length in range(100)]
    model = engine_of(SARGuard(similarity=hosted(scorer.app("/info", "/predict")))).models.similarity()
    scorer.most, scorer.faults = most, [JSONResponse({}, 429), JSONResponse({}, 503)]

    assert model(pairs) == pytest.approx(list(map(sigmoid, by_length(pairs))))
    assert (most // 2 < max(scorer.sizes) <= most, set(scorer.keys)) == (True, {"Bearer sesame"})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (JSONResponse({"error": "DRAFTWORD"}, 500), "HTTP 500"),
        (JSONResponse({}, 401), "SAR_GUARD_SIMILARITY_KEY"),
        (JSONResponse({}, 503), "HTTP 503"),
        (PlainTextResponse("DRAFTWORD"), "not JSON"),
        (JSONResponse([]), "0 scores"),
        (JSONResponse([[{"label": "LABEL_0", "score": "DRAFTWORD"}]]), "not a list of scores"),
    ],
)
def test_a_fault_fails_closed(hosted, fault, cause):
    scorer = TEI(by_length)
    guard = SARGuard(
        estimator="sar", similarity=hosted(scorer.app(*ONLY_PREDICT)), threshold=0, on_uncertain=Abstain("No.")
    )
    guard.warm_up()
    scorer.faults = [fault] * 3

    message = guard.wrap(sure("DRAFTWORD it is")).invoke("?")

    assert (message.text, cause in get_verdict(message).reason, leaks(message)) == ("No.", True, False)
    scorer.faults.clear()
    assert guard.wrap(sure("Paris")).invoke("?").text == "Paris"


def test_a_service_that_is_away_is_named_without_its_password():
    guard = SARGuard(similarity=f"http://user:sesame@127.0.0.1:{(port := free_port())}")
    with pytest.raises(OSError, match=f"at http://127.0.0.1:{port}: .* did not answer"):
        guard.warm_up()
    assert (guard.score(SHORT).status, "sesame" in repr(engine_of(guard).conditions(None))) == ("failed", False)
    with pytest.raises(ValueError, match="http or https URL"):
        SARGuard(similarity="http://")


@pytest.mark.parametrize(("name", "status"), [("scripted", "confident"), ("another", "failed")])
def test_a_profile_holds_for_a_service_with_its_model(service, hosted, name, status):
    service()
    profile = calibrate(traces(300), max_error=0.3, estimator="sar", similarity="scripted")
    guard = SARGuard(profile=profile, similarity=hosted(TEI(by_length, name).app("/info", "/predict")))
    verdict = guard.score(trace(*[generation("Paris", 0.0)] * 5))
    assert (verdict.status == "failed", "calibrated with 'scripted'" in str(verdict.reason)) == (
        status == "failed",
    ) * 2


def test_an_app_with_a_remote_similarity_never_imports_torch(service, upstream):
    app = f"""
import sys
from langchain_openai import ChatOpenAI
from sar_guard import SARGuard, get_verdict
llm = ChatOpenAI(base_url={upstream.url!r}, model="small", api_key="none")
print(get_verdict(SARGuard(similarity={service()!r}).wrap(llm).invoke("Paris")).status, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", app], text=True).split() == ["scored", "False"]


def test_a_service_with_a_similarity_model_is_not_taken_for_entailment(service):
    with pytest.raises(OSError, match="serves no entailment model"):
        SARGuard(estimator="semantic_entropy", entailment=service()).warm_up()


class CrowdedTEI(TEI):
    """Others hold all but `room` of its places, of which each pair takes one."""

    room, refusals = 512, 0

    def info(self, _):
        return super().info(_) | {"max_client_batch_size": 256, "max_concurrent_requests": 512}

    def predict(self, body):
        if len(body["inputs"]) > self.room:
            self.refusals += 1
            return JSONResponse({"error": "Model is overloaded"}, 429)
        return super().predict(body)


def crowded(hosted):
    scorer = CrowdedTEI(by_length)
    scorer.most = 256
    return scorer, engine_of(SARGuard(similarity=hosted(scorer.app("/info", "/predict")))).models.similarity()


def test_one_call_never_asks_for_more_pairs_at_once_than_tei_takes(hosted):
    scorer, model = crowded(hosted)
    model([("a" * length, "b") for length in range(1100)])
    assert max(scorer.sizes) == 512 // 4


def test_batches_shrink_while_tei_is_crowded_and_grow_again(hosted):
    (scorer, model), pairs = crowded(hosted), [("a" * length, "b") for length in range(100)]
    scorer.room = 5
    assert model(pairs) == pytest.approx(list(map(sigmoid, by_length(pairs))))

    scorer.room, scorer.sizes = 512, []
    model(pairs)
    assert max(scorer.sizes) < 100
    for _ in range(50):
        model(pairs)
    assert scorer.sizes[-1] == 100


@pytest.mark.parametrize(("kind", "paths"), [(TEI, ONLY_PREDICT), (VLLM, ())])
def test_an_overload_is_waited_out_for_as_long_as_the_time_lasts(hosted, kind, paths, monkeypatch):
    scorer = kind(by_length)
    guard = SARGuard(estimator="sar", similarity=hosted(scorer.app(*paths)))
    expected = guard.score(SHORT).score

    scorer.faults = [JSONResponse({}, 429)] * 40
    assert guard.score(SHORT).score == pytest.approx(expected)

    monkeypatch.setattr("sar_guard.models.similarity.remote.connection.BACKOFF_SECONDS", (0.001, 1000))
    scorer.faults = [JSONResponse({}, 429)] * 1000
    assert "overloaded" in guard.score(SHORT).reason
