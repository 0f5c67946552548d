"""A child that is forked while a model is busy can use that model."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import torch

from sar_guard import LocalChatModel, SARGuard
from sar_guard.guard import engine_of
from sar_guard.models import passes
from sar_guard.models.similarity import by_name, registry, torch_loading
from tests.support.local import decoder_of
from tests.support.scorers import TEI
from tests.support.service import until
from tests.support.tiny_models import save_encoder, save_language_model

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]

PAIRS = [("A cat sits.", "A cat"), ("A dog sits.", "A cow")]


def in_child(work):
    context = multiprocessing.get_context("fork")
    results, own_end = context.Pipe(duplex=False)
    child = context.Process(target=lambda: own_end.send(work()))
    child.start()
    own_end.close()
    try:
        assert results.poll(30), "the child hangs"
        return results.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def stuck_in(module, work):
    """A thread does `work`, and stays in its first pass through `module` until the block ends."""
    inside, go = threading.Event(), threading.Event()

    def stay(*_):
        if not inside.is_set():
            inside.set()
            assert go.wait(60)

    module.register_forward_pre_hook(stay)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        assert inside.wait(60)
        try:
            yield done
        finally:
            go.set()


@pytest.fixture
def impatient_fork(monkeypatch):
    monkeypatch.setattr(passes, "_FORK_WAITS_SECONDS", 0)


def test_a_busy_similarity_model(tmp_path, impatient_fork):
    model = torch_loading.load(save_encoder(tmp_path), "cpu", "auto")
    with stuck_in(model.encoder._embeddings, lambda: model(PAIRS)) as parents, model.memory._lock:
        childs, has_cudnn = in_child(lambda: (model(PAIRS), torch.backends.cuda.cudnn_sdp_enabled()))

    assert (childs, has_cudnn) == (pytest.approx(parents.result()), True)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_model_on_onnx_runtime_can_be_used_and_freed(tmp_path, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    model = by_name.load(save_encoder(tmp_path), "cpu", "auto")
    model([("Its threads", "have worked")])

    def use_and_free():
        scores = model(PAIRS)
        vars(model._forward._session).clear()
        return scores

    assert in_child(use_and_free) == use_and_free()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_busy_decoder(tmp_path, impatient_fork, kind):
    llm = LocalChatModel(save_language_model(tmp_path, kind), max_tokens=4, device="cpu")
    decoder = decoder_of(llm)
    with ExitStack() as busy:
        parents = busy.enter_context(stuck_in(decoder.model, lambda: llm.invoke("Hello").text))
        busy.enter_context(decoder._tokenizer_lock)
        busy.enter_context(decoder._recent._lock)
        childs = in_child(lambda: llm.invoke("Hello").text)

    assert childs == parents.result()


def test_a_model_that_is_being_loaded(tmp_path):
    model = registry.LazyModel("similarity", save_encoder(tmp_path), "cpu", "auto")
    with registry._loading:
        childs = in_child(lambda: model()(PAIRS))

    assert childs == pytest.approx(model()(PAIRS))


def test_a_fork_waits_for_the_pass_under_way():
    inside, ended = threading.Event(), []

    def one_pass():
        with passes.model_pass():
            inside.set()
            until(lambda: passes._passes._forks)
            ended.append(True)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(one_pass)
        assert inside.wait(60)
        assert in_child(lambda: ended) == [True]


def test_the_thread_that_forks_may_have_computed_on_several_cores():
    def product():
        return (torch.ones(512, 512) @ torch.ones(512, 512)).exp().isinf().sum().item()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert product() == in_child(product) == product()
    finally:
        torch.set_num_threads(threads)


def test_a_child_has_its_own_connection_to_a_service(hosted):
    app, ports = TEI(lambda pairs: [0.0] * len(pairs)).app("/info", "/predict"), []

    async def noting_ports(scope, receive, send):
        if scope["type"] == "http":
            ports.append(scope["client"][1])
        await app(scope, receive, send)

    model = engine_of(SARGuard(similarity=hosted(noting_ports))).models.similarity()
    assert model(PAIRS) == in_child(lambda: model(PAIRS)) == model(PAIRS)

    before, childs, after = ports[-3:]
    assert childs not in (before, after)
