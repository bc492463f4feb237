"""The lines that close a run."""

from collections import Counter

from tfrecipes.base.table import table
from tfrecipes.base.text import count, format_duration, format_size, some
from tfrecipes.engine.result import Result
from tfrecipes.tools.inspect.snippet import decoding_lines

_REASONS_SHOWN = 5


def summary(result: Result) -> list[str]:
    if result.dry_run:
        return [
            f"Dry run on {count(result._sampled, 'sample')}; nothing was written. Projected:",
            f"  records  {result.records:,} ({result.rejected:,} rejected)",
            f"  size     {format_size(result.bytes)} ± {format_size(result.bytes_error)}, from "
            f"{format_size(result.input_bytes)}{_ratio(result)}",
            f"  time     {format_duration(result.seconds)}",
            *(
                ["", *table([["feature", "role", "will be"], *map(list, result._fates)])]
                if result._fates
                else []
            ),
        ]
    reused = f" ({result.reused:,} finished earlier)" if result.reused else ""
    before = result.input_bytes / max(1, result.records + result.rejected)
    after, shards = result.bytes / max(1, result.records), count(len(result.shards), "shard")
    lines = [
        f"{result.output}: {count(result.records, 'record')} in {shards}"
        f"{reused}, {result.rejected:,} rejected, {format_duration(result.seconds)}",
        f"  total size  {format_size(result.input_bytes)} -> {format_size(result.bytes)}"
        + _ratio(result),
        f"  mean size   {format_size(before)} -> {format_size(after)}",
    ]
    if result.bytes > 1.01 * result.input_bytes > 0:
        lines.append(f"  The output grew because {_why_larger(result)}.")
    reasons = Counter(reject["reason"] for reject in result._tally.rejects)
    lines += [f"  rejected {n:,}: {reason}" for reason, n in reasons.most_common(_REASONS_SHOWN)]
    if reasons and not result.remaining:
        lines.append(f"  {result.output}/rejects.jsonl names each rejected sample.")
    if result.remaining:
        lines.append(
            f"Still to come, from other ranks or jobs: {count(len(result.remaining), 'shard')} "
            f"({some(result.remaining, 3)}). Whoever finishes last publishes the dataset."
        )
    if result._tally.unpacked and (code := decoding_lines(result._tally.profile)):
        lines += [
            "",
            "The pixels are now encoded. In your reading code, parse them as a string and",
        ]
        lines += ["replace tf.io.decode_raw and the reshape with:", "", *(f"    {c}" for c in code)]
    return lines


def _ratio(result: Result) -> str:
    return f" ({result.bytes / result.input_bytes:.2f}×)" if result.input_bytes else ""


def _why_larger(result: Result) -> str:
    tally = result._tally
    if tally.grew and 10 * tally.grew.total() >= result.records:
        return tally.grew.most_common(1)[0][0]
    reasons = [reason for reason, _ in tally.grew.most_common(1)]
    reasons += ["the input was compressed"] if tally.inflated else []
    reasons = reasons or ["each record adds its keys, labels and checksums to the image"]
    return ", and ".join(filter(None, [*reasons, result._padding]))
