"""Real similarity and entailment models."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer

from sar_guard import SARGuard
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.models.similarity import by_name, int8
from sar_guard.models.similarity.pair_memory import PairMemory
from sar_guard.models.similarity.transformer_models import adapt
from tests.support.evaluating import write
from tests.support.labelled import run
from tests.support.tiny_models import save_encoder
from tests.support.traces import generation, trace

pytestmark = pytest.mark.models

EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "Who wrote Middlemarch?"
PAIRS = [("A cat sits.", "A cat is sitting."), ("Yes", "Stocks fell sharply on Monday " * 9), ("Köln", "鱻")]


def load(name, precision="float32"):
    model = by_name.load(str(name), "cpu", precision)
    model.memory = PairMemory(0)
    return model


def relevances(answer, question=QUESTION, **settings):
    verdict = SARGuard(estimator="pe", explain=True, **settings).score(trace(answer=answer, question=question))
    return {token.text.strip(): token.relevance for token in verdict.explanation.tokens}


def test_a_cross_encoder_gives_its_own_scores_whatever_shares_the_batch():
    model, expected = load(DEFAULT_SIMILARITY), CrossEncoder(DEFAULT_SIMILARITY, device="cpu").predict(PAIRS)

    assert model(PAIRS * 20) == pytest.approx(np.tile(expected, 20), abs=1e-5)
    assert [model([pair])[0] for pair in PAIRS] == pytest.approx(expected, abs=1e-5)


def test_an_embedding_model_gives_cosines():
    own = SentenceTransformer(EMBEDDING, device="cpu")
    expected = [own.similarity(own.encode(a), own.encode(b)).item() for a, b in PAIRS]

    assert load(EMBEDDING)(PAIRS) == pytest.approx(expected, abs=1e-5)
    assert SARGuard(estimator="sar", similarity=own).score(trace()).score == pytest.approx(
        SARGuard(estimator="sar", similarity=EMBEDDING).score(trace()).score
    )


def test_a_cross_encoder_saved_with_no_activation_is_put_in_0_to_1(tmp_path):
    import torch

    CrossEncoder(save_encoder(tmp_path / "plain"), activation_fn=torch.nn.Identity()).save(str(tmp_path / "saved"))
    logits = CrossEncoder(str(tmp_path / "saved"), device="cpu").predict(PAIRS)

    assert load(tmp_path / "saved")(PAIRS) == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)


def test_a_cross_encoder_that_pools_every_token_keeps_its_scores(tmp_path):
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    head = Dense(32, 1, module_output_name="scores")
    own = CrossEncoder(modules=[Transformer(save_encoder(tmp_path / "base", labels=0)), Pooling(32, "mean"), head])
    own.save_pretrained(str(tmp_path / "saved"))

    assert load(tmp_path / "saved")(PAIRS) == pytest.approx(adapt(own)(PAIRS), abs=1e-5)


def test_batches_hold_texts_of_like_length(tmp_path):
    own, masks = CrossEncoder(save_encoder(tmp_path), device="cpu"), []
    embeddings = next(module for module in own.modules() if getattr(module, "num_embeddings", 0) == 259)
    embeddings.register_forward_pre_hook(lambda module, args: masks.append(args[0] != 1))

    adapt(own)([("a" * size, str(index)) for index, size in enumerate([200, 2] * 40)])

    assert len(masks) > 1
    assert sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks) > 0.9


@pytest.mark.parametrize("similarity", [DEFAULT_SIMILARITY, EMBEDDING])
@pytest.mark.parametrize("before", ["", "The river ran slowly past the old mill. " * 150])
def test_a_name_outweighs_a_filler_word_even_after_a_long_prompt(similarity, before):
    found = relevances("It was the famous Eliot", before + QUESTION, similarity=similarity)
    assert found["Eliot"] > 2 * found["the"]


@pytest.mark.parametrize("similarity", [DEFAULT_SIMILARITY, EMBEDDING])
def test_the_end_of_a_long_answer_is_not_lost(similarity):
    filler = "The river ran slowly past the old mill. " * 70

    def cocoa(ending):
        row = trace(*[filler + ending] * 2, answer=filler + "It was the famous Eliot", question=QUESTION)
        return SARGuard(estimator="cocoa", similarity=similarity).score(row).score

    found = relevances(filler + "It was some famous Eliot", similarity=similarity)
    assert found["Eliot"] > 2 * found["some"]
    assert cocoa("Nobody has ever found out") > 1.1 * cocoa("It was the famous Eliot")


def test_semantic_entropy_joins_paraphrases_and_parts_contradictions():
    guard = SARGuard(estimator="semantic_entropy")

    def entropy(*samples):
        return guard.score(trace(*samples, question="What is the capital of France?")).score

    assert entropy("Paris is the capital of France.", "The capital of France is Paris.") == 0
    assert entropy("The capital is Paris.", "The capital is Lyon.") == pytest.approx(math.log(2))


def test_half_precision_moves_a_confidence_by_less_than_a_hundredth():
    samples = [generation("It was George Eliot", [-0.5, -0.1, -1.2, -0.01]), generation("Jane Austen", [-2.0, -0.1])]
    full, half = (
        SARGuard(estimator="sar", precision=p).score(trace(*samples, question=QUESTION)) for p in ("float32", "float16")
    )

    assert 0 < abs(full.confidence - half.confidence) < 0.01


def disagreeing(*texts):
    return trace(
        *(generation(text, [-1.5, -0.01, *[-0.2] * (len(text.split()) - 2)]) for text in texts), question=QUESTION
    )


NOVELISTS = disagreeing(
    "It was George Eliot", "Jane Austen wrote it", "George Eliot wrote that novel", "Mary Ann Evans"
)


with_int8 = pytest.mark.skipif(not int8.has_int8(), reason="this CPU has no kernel for int8")


@with_int8
def test_int8_moves_a_confidence_by_far_less_than_a_hundredth():
    exact, rounded = (
        SARGuard(estimator="sar", precision=each).score(NOVELISTS).confidence for each in ("float32", "int8")
    )
    assert 1e-6 < abs(rounded - exact) < 0.004


@pytest.mark.parametrize("precision", ["auto", pytest.param("int8", marks=with_int8)])
def test_a_live_score_is_the_one_that_the_cached_models_of_eval_and_calibrate_give(precision, tmp_path):
    traces = write(tmp_path / "traces.jsonl", [NOVELISTS | {"correct": True}])
    run("eval", traces, "--estimator", "sar", "--precision", precision, "--cache", tmp_path, "-o", tmp_path)

    [evaluated] = json.loads((tmp_path / "results.json").read_text())["sets"][0]["answers"]
    assert SARGuard(estimator="sar", precision=precision).score(NOVELISTS).confidence == pytest.approx(
        evaluated["confidence"], abs=1e-6
    )


def test_the_default_arithmetic_is_float32_whatever_the_cpu_can_do():
    default, exact = (SARGuard(estimator="sar", precision=each).score(NOVELISTS).score for each in ("auto", "float32"))
    assert default == pytest.approx(exact, abs=1e-6)


@with_int8
def test_in_int8_a_score_depends_on_its_own_trace_alone():
    model = by_name.load(DEFAULT_SIMILARITY, "cpu", "int8")
    guard = SARGuard(estimator="sar", similarity=model, samples=4)
    alone = guard.score(NOVELISTS).score
    assert alone != pytest.approx(SARGuard(estimator="sar", precision="float32").score(NOVELISTS).score, abs=1e-6)

    model.memory.clear()
    overlapping = disagreeing("It was George Eliot", "Charles Dickens did")
    guard.score(overlapping)
    with ThreadPoolExecutor(3) as pool:
        _, among_others, _ = pool.map(guard.score, [disagreeing("No idea at all", "Thomas Hardy"), NOVELISTS, trace()])
    explained = SARGuard(estimator="sar", similarity=model, explain=True).score(
        NOVELISTS | {"answer": generation("A woman did")}
    )

    assert [among_others.score, explained.score] == pytest.approx([alone, alone], abs=1e-6)


def test_a_model_that_does_not_load_fails_warm_up_and_every_verdict(tmp_path):
    guard = SARGuard(estimator="sar", similarity=tmp_path, threshold=0.0)

    with pytest.raises(OSError, match="could not load the model"):
        guard.warm_up()
    assert guard.score(trace()).status == "failed"


def test_a_classifier_that_gives_no_similarity_is_refused(tmp_path):
    with pytest.raises(OSError, match="gives no similarity"):
        SARGuard(similarity=save_encoder(tmp_path, labels=3)).warm_up()
