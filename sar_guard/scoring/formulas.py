"""The estimators. In each, a higher score is less sure."""

import math

import numpy as np

from sar_guard.core.evidence import Evidence, Floats
from sar_guard.scoring.words import agreement, least_surprises, read_wordings, word_energy

T = 0.001  # The paper's t: how strongly agreement between samples counts.


def logistic(log_odds: float) -> float:
    """In a form that cannot overflow."""
    return (1 + math.tanh(log_odds / 2)) / 2


def sar(evidence: Evidence, t: float = T) -> float:
    return _shift(_token_sar_of_each(evidence), evidence.similarity, t)


def sent_sar(evidence: Evidence, t: float = T) -> float:
    return _shift(np.array([-logprobs.sum() for logprobs in evidence.logprobs]), evidence.similarity, t)


def sar_plus(evidence: Evidence) -> float:
    """The doubt in what the answer and the samples add to the question, and how little they support the answer."""
    answer, *samples = wordings = read_wordings(evidence)
    least = least_surprises(wordings)
    energy = (word_energy(answer, least) + float(np.mean([word_energy(sample, least) for sample in samples]))) / 2
    return energy - math.log(np.mean([agreement(answer, other) for other in wordings]))


def token_sar(evidence: Evidence) -> float:
    return float(_token_sar_of_each(evidence).mean())


def pe(evidence: Evidence) -> float:
    return float(np.mean([-logprobs.sum() for logprobs in evidence.logprobs]))


def ln_pe(evidence: Evidence) -> float:
    return float(np.mean([-logprobs.mean() for logprobs in evidence.logprobs]))


def lexical_similarity(evidence: Evidence) -> float:
    overlap = evidence.word_overlap
    return float(-overlap[np.triu_indices_from(overlap, k=1)].mean())


def semantic_entropy(evidence: Evidence) -> float:
    """The entropy over meanings, each weighed by its samples' length-normalised likelihood."""
    likelihoods = np.array([logprobs.mean() for logprobs in evidence.logprobs])
    meanings = evidence.meanings
    masses = np.array([np.logaddexp.reduce(likelihoods[meanings == meaning]) for meaning in np.unique(meanings)])
    log_shares = masses - np.logaddexp.reduce(masses)
    return float(-(np.exp(log_shares) * log_shares).sum())


def answer_nll(evidence: Evidence) -> float:
    return float(-evidence.answer_logprobs.sum())


def cocoa(evidence: Evidence) -> float:
    return answer_nll(evidence) * float((1 - evidence.answer_similarity).mean())


def _token_sar_of_each(evidence: Evidence) -> Floats:
    return np.array(
        [
            -(logprobs @ relevance) / total if (total := relevance.sum()) > 0 else -logprobs.mean()
            for logprobs, relevance in zip(evidence.logprobs, evidence.relevance, strict=True)
        ]
    )


def _shift(energies: Floats, similarity: Floats, t: float) -> float:
    """Mean over j of -log(exp(-e_j) + sum over k != j of g_jk * exp(-e_k) / t), in log space."""
    with np.errstate(divide="ignore"):
        log_weights = np.log(similarity / t)
    np.fill_diagonal(log_weights, 0.0)
    return float(-np.logaddexp.reduce(log_weights - energies, axis=1).mean())


def shifted_confidence(score: float, samples: int, t: float = T) -> float:
    """Divides by the most that K samples can reach, so that the scale does not move with K."""
    return math.exp(-score) / (1 + (samples - 1) / t)


def exponential_confidence(score: float, samples: int) -> float:
    return math.exp(-score)


def overlap_confidence(score: float, samples: int) -> float:
    return -score
