"""From a shard folder to a dataset repo on the Hugging Face Hub."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from huggingface_hub import get_token

from bopkit.bop.conditions import numbers_first
from bopkit.checks.shards.folders import check_checksum
from bopkit.errors import BopkitError
from bopkit.hub.publisher import Publisher, Terms
from bopkit.hub.release import read_release, require_sound
from bopkit.hub.repo import Repo
from bopkit.hub.session import quiet_client, retry
from bopkit.remote.address import REPO_NAME
from bopkit.storage.executor import Executor, Progress
from bopkit.storage.files import StrPath
from bopkit.store.base import Store
from bopkit.store.diff import Diff
from bopkit.store.opening import open_shards

_TAG = re.compile(r"(?!main$|.*\.\.|.*\.lock$)\w([\w.+-]*\w)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class PublishSummary:
    """What `publish` sent, or would send.

    Attributes:
        url: The repo's address.
        commit: The commit that holds the release, or None after a dry run.
        sent: The files that main lacked.
        sent_bytes: Their size together.
        removed: The files of the earlier release that this one no longer has.
        unchanged: The number of files that were there already.
        warnings: Sentences about anything that deserves a look.
        diff: The changes since the release that this one replaces, if there is one that can be read.
        conditions: The values that go out, by condition.
        sequences: The names of the sequences that go out.
        empty_sections: The card's empty sections, by the keys of capture.toml that would fill them.
    """

    url: str
    commit: str | None
    sent: list[str]
    sent_bytes: int
    removed: list[str]
    unchanged: int
    warnings: list[str]
    diff: Diff | None
    conditions: dict[str, list[Any]]
    sequences: list[str]
    empty_sections: list[str]


def publish(
    folder: StrPath,
    repo: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    gated: Literal["auto", "manual"] | None = None,
    tag: str | None = None,
    allow_breaking: bool = False,
    on_plan: Callable[[PublishSummary], object] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> PublishSummary:
    """Upload the shard folder as the next release of the dataset repo "OWNER/NAME", with huggingface_hub's login.

    Readers of main get the earlier release until this one is whole. A repeat sends only what is missing.
    `dry_run` makes every check and changes nothing. `progress` counts bytes.
    Unless `allow_breaking`, it stops if samples of the earlier release would vanish or move.
    `on_plan` is called with the summary before anything is sent.
    """
    _require_arguments(repo, gated, tag)
    with TemporaryDirectory(prefix="bopkit-") as scratch, quiet_client():
        release = read_release(Path(folder), repo, public, Path(scratch))
        if not get_token():
            raise BopkitError("you are not logged in to the Hub", "Run `hf auth login`, or set HF_TOKEN.")
        remote, uploading = Repo(repo), partial(progress or (lambda *_: None), "uploading")
        store = open_shards(release.root)
        publisher = Publisher(remote, release, store, Terms(public, gated, tag, allow_breaking), uploading)
        changes, comparison, warnings = retry(repo, publisher.plan)
        summary = PublishSummary(
            url=f"{remote.api.endpoint}/datasets/{repo}",
            commit=None,
            sent=changes.send,
            sent_bytes=sum(release.files[path].size for path in changes.send),
            removed=changes.remove,
            unchanged=len(release.files) - len(changes.send),
            warnings=[*release.warnings, *warnings],
            diff=comparison if isinstance(comparison, Diff) else None,
            empty_sections=release.empty_sections,
            conditions=_conditions(store),
            sequences=sorted(
                {scene.sequence for split in store.splits.values() for scene in split.scenes.values() if scene.sequence}
            ),
        )
        if on_plan:
            on_plan(summary)
        publisher.require_consent(comparison)
        with Executor(workers, progress) as executor:
            results = executor.map("checking", check_checksum, release.files.values(), size=lambda file: file.size)
            require_sound(release.root, [found for findings in results for found in findings])
        if dry_run:
            return summary
        return replace(summary, commit=retry(repo, publisher.publish, publisher.uploader.done_bytes))


def _conditions(store: Store) -> dict[str, list[Any]]:
    found: dict[str, set[Any]] = {}
    for split in store.splits.values():
        for name, values in split.conditions.items():
            found.setdefault(name, set()).update(values)
    return {name: sorted(values, key=numbers_first) for name, values in found.items()}


def _require_arguments(repo: str, gated: str | None, tag: str | None) -> None:
    if not re.fullmatch(REPO_NAME, repo, re.ASCII):
        raise BopkitError("the repo's name is not OWNER/NAME", "Write it like my-lab/my-dataset.")
    if gated not in (None, "auto", "manual"):
        raise BopkitError(f"there is no gating {gated!r}", 'Give "auto" or "manual".')
    if tag is not None and not _TAG.fullmatch(tag):
        raise BopkitError(f"{tag!r} cannot be a tag", "Write it like v1.0.")
