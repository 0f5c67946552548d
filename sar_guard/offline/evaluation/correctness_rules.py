"""The ways to tell a right answer, by name. The command line lists them without the evaluation extra."""

from enum import StrEnum


class Rule(StrEnum):
    AUTO = "auto"
    LABEL = "label"
    JUDGE = "judge"
    ROUGE_L = "rouge-l"
    SIMILARITY = "similarity"
    EXACT = "exact"
    CONTAINS = "contains"
    CHOICE = "choice"
