"""Fit the classifiers of `sar_guard.signals.text.roles` on the model-written examples beside this file.

    python benchmarks/kinds/fit.py             # print held-out figures, then write the weights
    python benchmarks/kinds/fit.py --no-check  # only write the weights

A file of examples is named `<language>-<batch>.txt`. A line `[label]` starts a section, ` | ` separates examples on a
line, `{a/b/}` stands for a, b or nothing, and `<slot>` for any entry of that file's section `[<slot>]`. Besides the
roles and the requests there is the label `background`: what a user writes or pastes around the instruction.
`work` and `answer` label whole replies, open-ended or not, in which `\\n` is a line end.

`held_out.txt` has whole turns, `request => reply`, that are not fitted on. The thresholds were set on them.

The figures come from leaving out one batch at a time. They are harsh, since each batch was written to hold what the
others lack. A language with only one batch is then "untaught", which shows how unknown languages fare.
"""

from __future__ import annotations

import argparse
import math
import random
import re
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from sar_guard.signals.text import roles
from sar_guard.signals.text.ngram_model import NgramModel, features_of, find, novelty_of, scale_of

EXAMPLES = Path(__file__).with_name("examples")
WEIGHTS = Path(roles.__file__).parent
ROLES, REQUESTS = get_args(roles.Role), get_args(roles.Request)
FORMS = ("work", "answer")
CHOICE = re.compile(r"\{([^{}]*)\}")
SLOT = re.compile(r"<[a-z]+>")
ENDINGS = ".!?:\u3002\uff01\uff1f\uff1a\u061f"
UNSPACED = {"zh", "ja"}
MAX_VARIANTS = 8


@dataclass(frozen=True)
class Example:
    text: str
    frame: str
    """The text without what was put in its slots."""
    label: str
    language: str
    batch: str
    sources: tuple[int, ...]
    """The written examples that it was made from."""
    marks: tuple[str, ...] = ()


def read_examples() -> list[Example]:
    examples, source = [], 0
    for path in sorted(EXAMPLES.glob("*.txt")):
        language, batch = path.stem.split("-")
        sections, label = defaultdict(list), ""
        for line in filter(None, path.read_text(encoding="utf-8").splitlines()):
            if line.startswith("["):
                label = line[1:-1]
            else:
                sections[label] += line.replace("\\n", "\n").split(" | ")
        slots = {label: sections.pop(label) for label in list(sections) if SLOT.fullmatch(label)}
        for label, written in sections.items():
            if label not in {*ROLES, *REQUESTS, *FORMS, "background"}:
                raise ValueError(f"{path.name} has the unknown label {label!r}.")
            for template in written:
                source += 1
                for text, frame in variants_of(template, slots):
                    examples.append(Example(text, frame, label, language, batch, (source,)))
    return examples


def variants_of(template: str, slots: dict[str, list[str]]) -> list[tuple[str, str]]:
    """Fill in a template, so that each choice is used. Each text comes with its frame, which lacks the slots."""
    rng = random.Random(template)
    choices = [found.split("/") for found in CHOICE.findall(template)]
    count = max([min(math.prod(map(len, choices)), MAX_VARIANTS), *map(len, choices)])
    count = max(count, sum(len(slots[name]) for name in SLOT.findall(template)))
    columns = [rng.sample((options * count)[:count], count) for options in choices]
    form = CHOICE.sub("{}", template)
    variants = {}
    for row in range(count):
        frame = form.format(*(column[row] for column in columns))
        text = SLOT.sub(lambda name: rng.choice(slots[name[0]]), frame)
        variants[re.sub(r" (?=[ ,'])", "", text).strip()] = SLOT.sub(" ", frame)
    return sorted(variants.items())


def joined(first: Example, second: Example, label: str, rng: random.Random) -> Example:
    """Two examples as one sentence."""
    if first.language in UNSPACED:
        text = f"{first.text.rstrip(ENDINGS)}\uff0c{second.text}"
    else:
        start = second.text[0].lower() if " " in second.text else second.text[0]
        text = first.text.rstrip(ENDINGS) + rng.choice([", ", ", ", " - ", " "]) + start + second.text[1:]
    return replace(first, text=text, label=label, sources=first.sources + second.sources)


def composed(examples: list[Example], recipes: list[tuple[str, str, str, float]], rng: random.Random) -> list[Example]:
    """Join examples of one language. A recipe is two labels, that of the result, and how many per second example."""
    pools = defaultdict(list)
    for example in examples:
        pools[example.language, example.label].append(example)
    made = []
    for language in sorted({example.language for example in examples}):
        for first, second, label, share in recipes:
            starts = [e for e in pools[language, first] if len(e.text) < (20 if language in UNSPACED else 60)]
            ends = pools[language, second]
            for _ in range(int(share * len(ends)) if starts else 0):
                made.append(joined(rng.choice(starts), rng.choice(ends), label, rng))
    return made


def role_examples(examples: list[Example]) -> list[Example]:
    rng = random.Random(0)
    written = [e for e in examples if e.label in ROLES]
    recipes = [
        ("courtesy", "claim", "claim", 0.3),
        ("refusal", "claim", "claim", 0.15),
        ("assent", "claim", "claim", 0.05),
        ("yes_no", "claim", "claim", 0.1),
        ("claim", "courtesy", "claim", 0.1),
        ("claim", "question", "claim", 0.1),
        ("courtesy", "courtesy", "courtesy", 0.4),
        ("assent", "courtesy", "courtesy", 0.08),
        ("courtesy", "question", "question", 0.2),
        ("courtesy", "refusal", "refusal", 0.2),
        ("courtesy", "referral", "referral", 0.1),
        ("refusal", "referral", "refusal", 0.2),
    ]
    made = composed(written, recipes, rng)
    for example in written:
        if example.label == "courtesy" and len(clauses := roles.clauses_of(example.text)) > 1:
            made += [replace(example, text=clause) for clause in clauses if example.text == example.frame]
        elif example.label == "refusal" and len(clauses := roles.clauses_of(example.text)) > 1:
            made.append(replace(example, text=clauses[-1]))
        elif example.label == "question" and len(clauses := roles.clauses_of(example.text)) > 1:
            if clauses[0].count(" ") > 2:
                made.append(replace(example, text=clauses[0]))
        elif example.label == "claim" and len(words := example.text.split()) > 4 and rng.random() < 0.4:
            made.append(replace(example, text=" ".join(words[-rng.randint(1, 3) :])))  # Like a bare answer.
        if example.language == "en" and 2 <= example.text.count(" ") <= 4 and rng.random() < 0.15:
            title = string.capwords(example.text.rstrip(ENDINGS))  # Songs and films are named after all sorts of talk.
            made.append(replace(example, text=title, label="claim"))
        if rng.random() < 0.15:
            made.append(replace(example, text=example.text.rstrip(ENDINGS).lower()))
        if rng.random() < 0.15:
            made.append(replace(example, text=f"{example.text.rstrip(ENDINGS)},"))  # As a clause.
    # "Trouble" or "Patience" alone is an answer, although only courtesies have these words.
    talk = [clause for e in written if e.label != "claim" for clause in roles.clauses_of(e.text)]
    alone = {clause.casefold().strip(f" ,{ENDINGS}\u00a1") for clause in talk}
    for example in written:
        words = [word for word in re.findall(r"\w{4,}", example.frame) if word.casefold() not in alone]
        if words and example.label != "claim" and example.language not in UNSPACED:
            alone.add((word := rng.choice(words)).casefold())
            made.append(replace(example, text=word.capitalize() + rng.choice(["", "."]), label="claim"))
    return written + made


def request_examples(examples: list[Example]) -> list[Example]:
    rng = random.Random(0)
    written = [e for e in examples if e.label in {*REQUESTS, "background"}]
    written += [replace(e, label="background") for e in examples if e.label == "claim" and rng.random() < 0.5]
    recipes = [
        ("chat", "ask", "ask", 0.15),
        ("chat", "open_ended", "open_ended", 0.1),
        ("chat", "chat", "chat", 0.3),
        ("chat", "background", "background", 0.1),
        ("background", "ask", "ask", 0.1),
        ("background", "open_ended", "open_ended", 0.15),
        ("open_ended", "background", "open_ended", 0.3),
        ("ask", "background", "ask", 0.3),
    ]
    made = composed(written, recipes, rng)
    made += [replace(e, text=e.text.rstrip(ENDINGS).lower()) for e in written if rng.random() < 0.2]
    return written + made


def fit(examples: list[Example], *, plain: set[str], strength: float) -> NgramModel:
    """Fit one model. `plain` are the labels whose words count as familiar."""
    features = [features_of(example.text, example.marks) for example in examples]
    users = defaultdict(set)
    for frame, sources in {(e.frame, e.sources) for e in examples if e.label in plain and len(e.sources) == 1}:
        for word in features_of(frame).words.tolist():
            users[word].update(sources)
    # An example does not make its own words familiar: a new text has no such help.
    novelty = [
        novelty_of(np.array([not users.get(word, set()) <= set(e.sources) for word in found.words.tolist()], bool))
        for e, found in zip(examples, features, strict=True)
    ]

    groups = [hashes for found in features for hashes in (found.phrases, found.letters)]
    sizes = [len(hashes) for hashes in groups]
    hashes, rows = np.concatenate(groups), np.repeat(np.arange(len(groups)) // 2, sizes)
    values = np.repeat([scale_of(hashes) for hashes in groups], sizes)
    # Pairs of words that only a join of two examples has are noise, and would double the size.
    ngrams = np.unique(hashes[np.array([len(example.sources) == 1 for example in examples])[rows]])
    places, seen = find(ngrams, hashes)
    # Most examples of the classes that are judged lose the n-grams that only they have. Else the model would know
    # them by heart, and learn nothing about new text.
    origins = np.array([example.sources[-1] for example in examples])[rows]
    pairs = np.unique(places[seen] * (origins.max() + 1) + origins[seen])
    shared = np.bincount(pairs // (origins.max() + 1), minlength=len(ngrams)) > 1
    masked = np.array(
        [e.label in {"claim", "ask", "background"} and zlib.crc32(e.text.encode()) % 5 < 3 for e in examples]
    )
    seen &= shared[places] | ~masked[rows]
    counts = sparse.csr_matrix((values[seen], (rows[seen], places[seen])), shape=(len(examples), len(ngrams)))

    with threadpool_limits(1):
        fitted = LogisticRegression(C=strength, fit_intercept=False, solver="newton-cg", tol=1e-5).fit(
            sparse.hstack([counts, np.array(novelty)], format="csr"), [example.label for example in examples]
        )
    by_label = fitted.coef_ if len(fitted.coef_) > 1 else fitted.coef_ * [[-0.5], [0.5]]  # Two labels share one row.
    weights, novelty_weights = np.split(by_label.T, [len(ngrams)])
    step = float(np.abs(weights).max() / 127)
    familiar = np.array(sorted(users), dtype=np.uint32)
    labels = tuple(fitted.classes_.tolist())
    return NgramModel(labels, ngrams, np.round(weights / step).astype(np.int8), step, familiar, novelty_weights)


def fit_roles(examples: list[Example]) -> NgramModel:
    return fit(role_examples(examples), plain=set(ROLES) - {"claim"}, strength=5)


def fit_requests(examples: list[Example]) -> NgramModel:
    return fit(request_examples(examples), plain={"chat"}, strength=5)


def fit_replies(examples: list[Example]) -> NgramModel:
    rng = random.Random(0)
    written = [e for e in examples if e.label in FORMS]
    written += [replace(e, label="answer") for e in examples if e.label == "claim" and rng.random() < 0.25]
    openings = [replace(e, text=roles.opening_of(e.text), marks=roles.marks_of(e.text)) for e in written]
    return fit(openings, plain=set(FORMS), strength=2)


def print_held_out(
    examples: list[Example],
    labels: tuple[str, ...],
    fit_model: Callable[[list[Example]], NgramModel],
    decide: Callable[[NgramModel, str], str],
) -> None:
    answers = defaultdict(Counter)
    for batch in sorted({example.batch for example in examples}):
        model = fit_model([example for example in examples if example.batch != batch])
        taught = {example.language for example in examples if example.batch != batch}
        held_out = {e.sources: e for e in examples if e.batch == batch and e.label in labels}  # One variant of each.
        for example in held_out.values():
            group = "English" if example.language == "en" else "others" if example.language in taught else "untaught"
            answers[group, example.label][decide(model, example.text)] += 1
    print(f"\n{'Held out by batch':<22}{'count':>6}" + "".join(f"{label:>11}" for label in labels))
    for (language, label), given in sorted(answers.items()):
        shares = "".join(f"{given[other] / given.total():>11.1%}" for other in labels)
        print(f"{language:<10}{label:<12}{given.total():>6}{shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the classifiers of roles and requests.")
    parser.add_argument("--no-check", action="store_true", help="skip the held-out figures")
    check = not parser.parse_args().no_check
    examples = read_examples()
    written = Counter({example.sources: example.language for example in examples}.values())
    print(f"{written.total()} examples, {len(examples)} with their variants:", dict(written.most_common()))
    if check:
        print_held_out(examples, ROLES, fit_roles, roles.role_by)
        print_held_out(examples, REQUESTS, fit_requests, roles.request_by)
    fit_roles(examples).save(WEIGHTS / "roles.npz")
    fit_requests(examples).save(WEIGHTS / "requests.npz")
    fit_replies(examples).save(WEIGHTS / "replies.npz")


if __name__ == "__main__":
    main()
