"""Rewords GSM8K's solutions so that they end as a chat model's do, and not with `A: 18`."""

import random
import re

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_FINAL_LINE = re.compile(r"^A: *(.*)\s*\Z", re.MULTILINE)
_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)

ENDINGS = (
    "The final answer is $\\boxed{{{plain}}}$.",
    "#### {plain}",
    "**Answer:** {grouped}",
    "<answer>{plain}</answer>",
    "Therefore, the total comes to **{grouped}**.",
    "So the answer is {decimal}. I hope this helps!",
    "That gives us {words}.",
    "Putting it all together, we get {grouped}.\n\nLet me know if you have any other questions!",
    "So it works out to ${grouped}, after {steps} steps of working.",
    "In the end that makes {plain}. Would you like me to try 2 or 3 similar problems?",
    "Hence x = {plain}",
    "### Final Answer\n\n\\[\n{plain}\n\\]",
    "Die Antwort lautet {german}.",
    "La réponse est donc {spaced}.",
    "所以答案是{plain}。",
    "This leaves {plain} in all.\n\nCheck: {plain} - {plain} = 0, so the working holds.",
    "{grouped} is what we were looking for.",
    "All in all, it should be {words}, going by the {steps} lines above.",
    "Thus we arrive at {decimal} (rounded to 2 decimal places).",
    "Result: {spaced}\nFeel free to ask if step 1 is unclear.",
)


def reworded(text: str, seed: str) -> str:
    """The same seed gives the same ending. A solution that was cut off before its last line gets none."""
    return with_ending(text, random.Random(seed).choice(ENDINGS))


def with_ending(text: str, ending: str) -> str:
    working = _CALCULATOR_NOTE.sub("", text)
    final = _FINAL_LINE.search(working)
    if not final:
        return working
    working = working[: final.start()]
    return (working + ending.format(steps=working.count("\n"), **_spellings(final[1].strip()))).rstrip()


def _spellings(given: str) -> dict[str, str]:
    spellings = dict.fromkeys(("plain", "grouped", "german", "spaced", "decimal", "words"), given)
    if re.fullmatch(r"-?\d{1,15}", digits := given.replace(",", "")):
        number, names = int(digits), _SMALL_NUMBERS.split()
        grouped = f"{number:,}"
        spellings.update(
            grouped=grouped,
            german=grouped.replace(",", "."),
            spaced=grouped.replace(",", " "),
            decimal=f"{number}.00",
            words=names[number] if 0 <= number < len(names) else grouped,
        )
    return spellings
