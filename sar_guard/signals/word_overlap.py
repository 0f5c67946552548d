"""How many words each two samples share, in order."""

from sar_guard.core.evidence import Floats
from sar_guard.core.records import Trace
from sar_guard.signals.signal import Input, Models, signal
from sar_guard.signals.text.rouge import rouge_l_of_all


@signal(Input.SAMPLES)
def word_overlap(trace: Trace, _: Models) -> Floats:
    return rouge_l_of_all([sample.text.strip() for sample in trace.samples])
