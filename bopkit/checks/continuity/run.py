"""Running the checks of continuity on one stream, and saying how much they could tell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bopkit.checks.continuity.neighbours import check_gaps, check_jumps
from bopkit.checks.continuity.tracks import StreamTracks
from bopkit.checks.continuity.views import check_rest, sample_world
from bopkit.checks.findings import Finding
from bopkit.checks.subjects import SceneLabels, StreamSummary
from bopkit.errors import counted


def check_continuity(labels: SceneLabels, summary: StreamSummary) -> tuple[StreamSummary, list[Finding]]:
    """Return the summary with what this evidence adds to it, and the findings."""
    if labels.stream.sensor not in labels.stream.recorded_sensors:  # an undistorted copy has the same poses
        return summary, []
    tracks = StreamTracks(labels)
    (jumps, by_time), (wandering, by_extrinsics) = check_jumps(tracks), check_rest(tracks)
    summary = replace(summary, by_time=by_time, by_extrinsics=by_extrinsics, in_world=sample_world(tracks))
    return summary, [*jumps, *wandering, *check_gaps(tracks)]


def what_was_compared(summaries: Sequence[StreamSummary]) -> list[str]:
    """Give phrases for `Report.checked`, one for each kind of evidence that the dataset has."""
    placed = [(summary.stream.scene, summary.in_world.is_origin) for summary in summaries if summary.in_world]
    cameras = Counter(scene for scene, _ in placed)
    rigs = {scene for scene, is_origin in placed if cameras[scene] > 1 and not is_origin}
    counts = {
        "{} against the frames before and after": (sum(summary.by_time for summary in summaries), "pose"),
        "{} of resting objects against the extrinsics": (sum(summary.by_extrinsics for summary in summaries), "pose"),
        "the cameras of {} against each other": (len(rigs), "scene"),
    }
    return [phrase.format(counted(count, noun)) for phrase, (count, noun) in counts.items() if count]
