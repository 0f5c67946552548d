"""Turns the measurements into Markdown. A ratio is one of total times, on the same rows."""

from collections.abc import Callable, Iterable, Iterator
from statistics import mean

from benchmarks.speed.shared import KINDS

Row = list[str]


def render(found: dict) -> str:
    tables = [(["Work", "Target", *map(str.capitalize, KINDS), "Met", "Quality"], _targets(found))]
    if "overhead" in found or "scaling" in found:
        tables.append((["Work", "Target", "Measured", "Met"], _own_work(found)))
    if "shortcuts" in found:
        heads = ["AUROC", "Rows", "`sar`, float32", "`sar`, int8", "`sar_plus`", "Confidence moved (mean, most)"]
        tables.append((heads, _shortcuts(found["shortcuts"])))
    if "large" in found:
        tables.append(
            (
                ["AUROC", "Rows", "Default model, int8", "RoBERTa-large, int8", "Difference (95%)"],
                _large(found["large"]),
            )
        )
    if "stopping" in found:
        heads = ["Early stopping", "Samples", "Same decisions", "Right decisions", "AUROC", "With all five", "Met"]
        tables.append((heads, _stopping(found["stopping"])))
    return "\n\n".join(_markdown(*table) for table in tables)


def _targets(found: dict) -> Iterator[Row]:
    shortcuts, large = found.get("shortcuts", {}).values(), found.get("large", {}).values()

    def areas(files: Iterable[dict], setting: str, reference: str, allowed: float) -> tuple[str, bool]:
        if not files:
            return "not measured", False
        ours, theirs = (mean(file[name] for file in files) for name in (setting, reference))
        return f"AUROC {ours:.3f} against {theirs:.3f}", all(f[setting] >= f[reference] - allowed for f in files)

    if scoring := found.get("scoring"):
        said, _ = areas(shortcuts, "int8", "float32", 0)
        error = max((file["largest_error"] for file in shortcuts), default=float("nan"))
        within = f"{said}; confidence within {error:.4f}", error <= 0.01
        yield _faster("`sar`, against the peer with the same model", scoring, "float32", "peer", 2.5, ("exact", True))
        yield _faster("The same with `--precision int8`", scoring, "int8", "peer", 2.5, within)
        tied = areas(large, "int8", "roberta-large", 0.01)
        yield _faster("Our default model in int8, against the peer's", scoring, "int8", "peer_default", 15, tied)
        better = areas(shortcuts, "sar_plus", "float32", 0)
        yield _faster("`sar_plus`, against the peer's defaults", scoring, "sar_plus", "peer_default", 50, better)
    if generation := found.get("generation"):
        same = "the same distribution", True
        yield _faster("`LocalChatModel`, against `generate`", generation, "ours", "generate", 2.5, same)
    for estimator in next(iter(found["server"].values()))["samples"] if "server" in found else []:
        kinds = found["server"].values()
        ratios = [sum(kind[estimator]) / sum(kind["unguarded"]) for kind in kinds]
        cells = [
            f"{ratio:.2f}x ({_time(mean(kind[estimator]))}, {mean(kind['samples'][estimator]):.1f} samples)"
            for ratio, kind in zip(ratios, kinds, strict=True)
        ]
        work = f"A call on llama.cpp, `{estimator}` with early stopping, against unguarded"
        yield [work, "2x or less", *cells, _met(ratio <= 2 for ratio in ratios), "see early stopping"]


def _faster(work: str, kinds: dict, ours: str, theirs: str, target: float | None, quality: tuple[str, bool]) -> Row:
    cells, ratios = [], []
    for times in kinds.values():
        pairs = [pair for pair in zip(times[ours], times[theirs], strict=True) if pair[1] is not None]
        own, other = map(mean, zip(*pairs, strict=True))
        ratios.append(ratio := other / own)
        cells.append(f"{ratio:,.{0 if ratio > 100 else 1 if ratio > 10 else 2}f}x ({_time(own)}, {_time(other)})")
    if target is None:
        return [work, "", *cells, "", quality[0]]
    met = _met(ratio >= target for ratio in ratios) if quality[1] else "not in quality"
    return [work, f"{target}x", *cells, met, quality[0]]


def _own_work(found: dict) -> Iterator[Row]:
    if overhead := found.get("overhead"):
        own = overhead["guarded"] - overhead["faked"]
        said = f"{_time(own)}, of {_time(overhead['guarded'])} in all"
        yield ["The guard's own work, both models faked", "under 2 ms", said, _met([own < 0.002])]
    if scaling := found.get("scaling"):
        for name in (name for name in scaling if name != "rows"):
            yield _grown(f"Ten times the {name}", *scaling[name], 10, _time)
        for estimator, (few, many) in scaling["rows"].items():
            work = f"{few['rows']:,} rows, then {many['rows']:,}, under `{estimator}`"
            yield _grown(f"{work}: time", few["seconds"], many["seconds"], 10, _time)
            yield _grown(f"{work}: memory", few["megabytes"], many["megabytes"], 1, lambda size: f"{size:,.0f} MB")


def _grown(work: str, small: float, large: float, most: int, unit: Callable[[float], str]) -> Row:
    said = f"{large / small:.2f}x ({unit(small)}, {unit(large)})"
    return [work, f"{most}x, give or take a tenth", said, _met([large / small <= 1.1 * most])]


def _shortcuts(files: dict) -> Iterator[Row]:
    for name, file in files.items():
        areas = (f"{file[setting]:.3f}" for setting in ("float32", "int8", "sar_plus"))
        yield [name, str(file["rows"]), *areas, f"{file['mean_error']:.4f}, {file['largest_error']:.4f}"]


def _large(files: dict) -> Iterator[Row]:
    for name, file in files.items():
        ours, theirs, (low, high) = file["int8"], file["roberta-large"], file["interval"]
        difference = f"{ours - theirs:+.3f} ({low:+.3f}, {high:+.3f})"
        yield [name, str(file["rows"]), f"{ours:.3f}", f"{theirs:.3f}", difference]


def _stopping(settings: dict) -> Iterator[Row]:
    for name, by_threshold in settings.items():
        each = {key: [found[key] for found in by_threshold.values()] for key in next(iter(by_threshold.values()))}
        met = max(each["samples"]) <= 2 and min(each["same"]) >= 0.95 and min(each["right_gained"]) >= -0.01
        forms = {"samples": ".2f", "same": ".1%", "right_gained": "+.1%", "auroc": ".3f"}
        ranges = (f"{min(each[key]):{form}} to {max(each[key]):{form}}" for key, form in forms.items())
        yield [name, *ranges, f"{each['full_auroc'][0]:.3f}", _met([met])]


def _met(each: Iterable[bool]) -> str:
    held = list(each)
    return "yes" if all(held) else "in part" if any(held) else "no"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"


def _markdown(heads: Row, rows: Iterable[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])
