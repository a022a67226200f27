"""Several workers' results as one, so that the learner's work does not grow with their number."""

from collections import defaultdict
from collections.abc import Sequence

from gmac_dist.engine.job import Job
from gmac_dist.engine.messages import Chunk, Notes, Reply

Results = list[tuple[int, Chunk | Reply]]  # By worker.


def merged(job: Job, results: Results) -> Results:
    """A merged result counts as its first worker's. Chunks of different ages stay apart."""
    groups = defaultdict(list)
    for worker, result in sorted(results, key=_order):
        kind = (result.version, result.notes.restarted) if isinstance(result, Chunk) else None
        groups[kind].append((worker, result))
    return [pair for group in groups.values() for pair in _merge(job, group)]


def _order(pair: tuple[int, Chunk | Reply]) -> int:
    """Any fixed order makes the rounding of a sum repeatable."""
    worker, result = pair
    return result.env_ids[0] if isinstance(result, Chunk) else worker


def _merge(job: Job, group: Results) -> Results:
    if len(group) == 1 or (payload := job.merge([each.payload for _, each in group])) is None:
        return group
    chunks = [each for _, each in group if isinstance(each, Chunk)]
    return [(group[0][0], _one_chunk(job, chunks, payload) if chunks else Reply(payload, {}))]


def _one_chunk(job: Job, chunks: Sequence[Chunk], payload: object) -> Chunk:
    notes = Notes(
        [ending for chunk in chunks for ending in chunk.notes.endings],
        chunks[0].notes.restarted,
        [env_id for chunk in chunks for env_id in chunk.notes.unscored],
        job.merge([chunk.notes.measurements for chunk in chunks]),
    )
    return Chunk(
        chunks[0].version,
        [env_id for chunk in chunks for env_id in chunk.env_ids],
        sum(chunk.steps for chunk in chunks),
        payload,
        notes,
        peak_memory_mb=max(chunk.peak_memory_mb for chunk in chunks),
        peak_gpu_memory_mb=max(chunk.peak_gpu_memory_mb for chunk in chunks),
        notices=[notice for chunk in chunks for notice in chunk.notices],
        workers=len(chunks),
        printed="".join(chunk.printed for chunk in chunks),
    )
