"""The Hub stand-in's answers. server.py serves them."""

import base64
import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

import yaml

from tests.support.hub.repos import Blob, Refusal, Reply, Repo

_DATE = "2026-01-01T00:00:00.000Z"
LARGE_SUFFIXES = (".tar", ".zst", ".png", ".jpg", ".webp", ".zip")  # as in a dataset's default .gitattributes


class Api:
    token = "hf_" + "standIn" * 5

    def __init__(self, url, files_url, scratch):
        self.url, self.files_url, self.scratch = url, files_url, scratch

    def reset(self):
        self.repos, self._folders = {}, []
        self.xet_v2 = False  # for new repos
        self.page_size = 1000
        self.private_quota = 100 * 10**9  # bytes of large files, as for a free account
        self.signing_key = 0  # a change makes all signed addresses expire
        shutil.rmtree(self.scratch / "blobs", ignore_errors=True)
        (self.scratch / "blobs").mkdir()

    def put_folder(self, repo, folder, private=False, gated=False):
        """A new commit on main with a copy of exactly these files."""
        state = self.repos.setdefault(repo, Repo())
        state.private, state.gated = private, "manual" if gated else False
        paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
        files = {name: self._store(path.read_bytes(), _is_large(name)) for name, path in paths.items()}
        state.stored |= {blob.key for blob in files.values()}
        return state.commit("main", files)

    def put_file(self, repo, name, data):
        state = self.repos[repo]
        return state.commit("main", state.commits[state.find("main")] | {name: self._store(data, _is_large(name))})

    def hashes(self, repo, revision="main"):
        """Each file's SHA-256."""
        state = self.repos[repo]
        return {name: blob.key for name, blob in state.commits[state.find(revision)].items()}

    def serve_folder(self, folder):
        """The address of this folder, live, as on a plain web server."""
        self._folders.append(Path(folder))
        return f"{self.files_url}/static/{len(self._folders) - 1}"

    def answer(self, request, body):
        address, method = urlsplit(request.path), request.method.replace("HEAD", "GET")
        call = _Call(request.headers, body, address.path, {k: v[0] for k, v in parse_qs(address.query).items()})
        for origin, pattern, handler in _ROUTES:
            if origin == request.origin and (match := re.fullmatch(pattern, f"{method} {address.path}")):
                try:
                    reply = getattr(self, handler)(call, *(unquote(part or "") for part in match.groups()))
                except Refusal as refusal:
                    return refusal.reply
                return reply if isinstance(reply, Reply) else Reply(reply)
        return Reply({"error": "no such route"}, 404)

    def _store(self, data, large):
        key = hashlib.sha256(data).hexdigest()
        if not (path := self.scratch / "blobs" / key).exists():
            path.write_bytes(data)
        if large and data:
            return Blob(key, len(data), "lfs", key[:40])
        return Blob(key, len(data), "regular", hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest())

    def _known(self, call):
        return call.headers.get("Authorization") == f"Bearer {self.token}"

    def _repo(self, call, name, write=False):
        repo = self.repos.get(name)
        if not self._known(call) and (write or repo is None or repo.private):
            raise Refusal(401, "Invalid username or password.")
        if repo is None:
            raise Refusal(404, "Repository not found", "RepoNotFound")
        return repo

    def _create(self, call):
        if not self._known(call):
            raise Refusal(401, "Invalid username or password.")
        name = "{organization}/{name}".format(**call.json)
        reply = {"url": f"{self.url}/datasets/{name}"}
        if name in self.repos:
            return Reply(reply | {"error": "You already created this dataset repo"}, 409)
        self.repos[name] = Repo(private=_is_private(call.json, False), xet_v2=self.xet_v2)
        self.repos[name].commit("main", {".gitattributes": self._store(b"*.tar filter=lfs\n", False)})
        return reply

    def _validate_yaml(self, call):
        try:
            _front_matter(call.json["content"])
        except yaml.YAMLError:
            return Reply({"errors": [{"message": "Invalid YAML"}]}, 400)
        return {}

    def _info(self, call, name, revision):
        repo = self._repo(call, name)
        files = repo.commits[commit := repo.find(revision or "main")]
        siblings = [{"rfilename": path} for path in files]
        for sibling, blob in zip(siblings, files.values(), strict=True) if call.query.get("blobs") else ():
            sibling |= {"size": blob.size, "blobId": blob.oid}
            if blob.mode == "lfs":
                sibling["lfs"] = {"sha256": blob.key, "size": blob.size, "pointerSize": 134}
        settings = {"private": repo.private, "gated": repo.gated, "xetEnabled": True}
        return {"id": name, "sha": commit, "siblings": siblings} | settings

    def _entries(self, repo, revision):
        entries = {}
        for path, blob in sorted(repo.commits[repo.find(revision)].items()):
            for folder in map(str, PurePosixPath(path).parents[:-1]):
                entries[folder] = {"type": "directory", "path": folder, "oid": "0" * 40, "size": 0}
            entries[path] = {"type": "file", "path": path, "oid": blob.oid, "size": blob.size}
            if blob.mode == "lfs":
                entries[path]["lfs"] = {"oid": blob.key, "size": blob.size, "pointerSize": 134}
            elif blob.mode == "xet":
                entries[path]["xetHash"] = blob.key
        return entries

    def _tree(self, call, name, revision, folder):
        entries, prefix = self._entries(self._repo(call, name), revision), f"{folder}/" if folder else ""
        if folder and entries.get(folder, {}).get("type") != "directory":
            raise Refusal(404, "Entry not found", "EntryNotFound")
        deep, start = call.query.get("recursive", "").lower() == "true", int(call.query.get("cursor", 0))
        found = [e for p, e in entries.items() if p.startswith(prefix) and (deep or "/" not in p[len(prefix) :])]
        stop = start + self.page_size
        link = f'<{self.url}{call.path}?{urlencode(call.query | {"cursor": stop})}>; rel="next"'
        return Reply(found[start:stop], headers={"Link": link} if stop < len(found) else {})

    def _paths_info(self, call, name, revision):
        repo, form = self._repo(call, name), parse_qs(call.body.decode())
        entries = self._entries(repo, revision)
        found = [entries[path] for path in form.get("paths", []) if path in entries]
        for entry in found if form.get("expand", [""])[0].lower() == "true" else ():
            commit = repo.last_commit(entry["path"])
            entry["lastCommit"] = {"id": commit, "title": repo.titles[commit], "date": _DATE}
        return found

    def _resolve(self, call, name, revision, path):
        repo = self._repo(call, name)
        if repo.gated and path != "README.md" and not (self._known(call) and repo.granted):
            raise Refusal(403 if self._known(call) else 401, "Access to this dataset is restricted.", "GatedRepo")
        headers = {"X-Repo-Commit": (commit := repo.find(revision))}
        if not (blob := repo.commits[commit].get(path)):
            raise Refusal(404, "Entry not found", "EntryNotFound", **headers)
        if blob.mode == "regular":
            return Reply(self.scratch / "blobs" / blob.key, 200, headers | {"ETag": f'"{blob.oid}"'})
        headers |= {"X-Linked-Etag": f'"{blob.key}"', "X-Linked-Size": blob.size}
        signature = quote(f"{self.signing_key};{call.headers.get('Range', '')}")
        return Reply(b"", 302, headers | {"Location": f"{self.files_url}/blobs/{blob.key}/{signature}/{quote(path)}"})

    def _blob(self, call, key, signature):
        """An address that was resolved with a Range serves no other."""
        if signature not in (f"{self.signing_key};", f"{self.signing_key};{call.headers.get('Range')}"):
            raise Refusal(403, "Auth failed")
        return _file(self.scratch / "blobs" / key, ETag=f'"{key}"')

    def _static(self, call, number, path):
        if int(number) >= len(self._folders) or ".." in path.split("/"):
            raise Refusal(404, "Not found")
        return _file(self._folders[int(number)] / path)

    def _preupload(self, call, name, revision):
        repo = self._repo(call, name, write=True)
        files, answers = repo.commits[repo.find(revision)], []
        ignore = files.get(".gitignore")
        patterns = (self.scratch / "blobs" / ignore.key).read_text().split() if ignore else []
        for path in (file["path"] for file in call.json["files"]):
            mode = ("xet" if repo.xet_v2 else "lfs") if _is_large(path) else "regular"
            answer = {"path": path, "uploadMode": mode, "shouldIgnore": any(fnmatch(path, p) for p in patterns)}
            if blob := files.get(path):
                answer["xetHash" if blob.mode == "xet" else "oid"] = blob.oid if blob.mode == "regular" else blob.key
            answers.append(answer)
        return {"files": answers}

    def _batch(self, call, name):
        repo, objects = self._repo(call, name, write=True), call.json["objects"]
        if repo.private:
            stored = [
                self.scratch / "blobs" / key for kept in self.repos.values() if kept.private for key in kept.stored
            ]
            coming = sum(file["size"] for file in objects if file["oid"] not in repo.stored)
            if sum(path.stat().st_size for path in stored if path.exists()) + coming > self.private_quota:
                raise Refusal(403, "Private repository storage limit reached")
        for file in objects:
            if file["oid"] not in repo.stored:
                file["actions"] = {"upload": {"href": f"{self.files_url}/upload/{name}/{file['oid']}"}}
        return {"transfer": "xet" if "xet" in call.json["transfers"] else "basic", "objects": objects}

    def _upload(self, call, name, key):
        if self._store(call.body, True).key != key:
            raise Refusal(400, "The content does not match its hash")
        self.repos[name].stored.add(key)
        return {}

    def _xet_token(self, call, name):
        """hf-xet then stores into a folder. The stand-in sees none of those bytes, and cannot serve them."""
        self._repo(call, name, write=True).stored.add("xet")
        answer = {"casUrl": f"local://{self.scratch / 'xet'}", "accessToken": "xet", "exp": 2**33}
        names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        return Reply(answer, headers=dict(zip(names, answer.values(), strict=True)))

    def _commit(self, call, name, branch):
        repo = self._repo(call, name, write=True)
        files = dict(repo.commits[parent := repo.find(branch)])
        for key, value in ((line["key"], line["value"]) for line in map(json.loads, call.body.splitlines())):
            if key == "header" and value.get("parentCommit", parent) != parent:
                raise Refusal(412, "A commit has happened since. Please refresh and try again.")
            if key == "file":
                files[value["path"]] = self._store(base64.b64decode(value["content"]), False)
            elif key == "lfsFile":
                files[value["path"]] = _large_blob(repo, value)
            elif key == "deletedFile" and not files.pop(value["path"], None):
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        commit = repo.commit(branch, files, json.loads(call.body.partition(b"\n")[0])["value"]["summary"])
        return {"commitOid": commit, "commitUrl": f"{self.url}/datasets/{name}/commit/{commit}"}

    def _refs(self, call, name):
        repo = self._repo(call, name)
        pulls = {name: commit for name, commit in repo.branches.items() if name.startswith("refs/pr/")}
        branches = {name: commit for name, commit in repo.branches.items() if name not in pulls}
        kinds = {"branches": branches, "tags": repo.tags, "converts": {}}
        kinds |= {"pullRequests": pulls} if call.query.get("include_prs") else {}
        return {k: [{"name": n, "ref": n, "targetCommit": c} for n, c in refs.items()] for k, refs in kinds.items()}

    def _commits(self, call, name, revision):
        about = {"authors": [], "date": _DATE, "title": "", "message": ""}
        repo = self._repo(call, name)
        commits = [repo.find(revision)]
        while parent := repo.parents[commits[-1]]:
            commits.append(parent)
        return [about | {"id": commit} for commit in commits]

    def _whoami(self, call):
        return {"name": "author"}

    def _pulls(self, call, name):
        pulls = self._repo(call, name).pulls
        return {"count": len(pulls), "start": 0, "discussions": pulls}

    def _open_pull(self, call, name):
        repo = self._repo(call, name, write=True)
        pull = {"num": len(repo.pulls) + 1, "title": call.json["title"], "status": "draft", "isPullRequest": True}
        pull |= {"author": self._whoami(call), "createdAt": _DATE, "repo": {"name": name, "type": "dataset"}}
        pull |= {"events": [], "changes": {"base": "main"}, "filesWithConflicts": [], "parent": repo.find("main")}
        repo.branches[f"refs/pr/{pull['num']}"] = pull["parent"]
        repo.pulls.append(pull)
        return pull

    def _pull(self, call, name, number):
        return self._repo(call, name).pulls[int(number) - 1]

    def _pull_status(self, call, name, number):
        self._pull(call, name, number)["status"] = call.json["status"]
        return {"newStatus": {"id": "1", "type": "status-change", "createdAt": _DATE, "data": call.json}}

    def _merge(self, call, name, number):
        repo, pull = self._repo(call, name, write=True), self._pull(call, name, number)
        base, ours, main = (repo.commits[repo.find(ref)] for ref in (pull["parent"], f"refs/pr/{number}", "main"))
        changed = {path: ours.get(path) for path in base | ours if base.get(path) != ours.get(path)}
        if pull["status"] != "open" or any(main.get(p) not in (base.get(p), blob) for p, blob in changed.items()):
            raise Refusal(400, "This pull request cannot be merged")
        repo.commit("main", {path: blob for path, blob in (main | changed).items() if blob}, pull["title"])
        pull["status"] = "merged"
        return {}

    def _tag(self, call, name, revision):
        repo = self._repo(call, name, write=True)
        if call.json["tag"] in repo.tags:
            raise Refusal(409, "Tag reference exists already")
        repo.tags[call.json["tag"]] = repo.find(revision)
        return {}

    def _settings(self, call, name):
        repo = self._repo(call, name, write=True)
        repo.gated = call.json.get("gated", repo.gated)
        repo.private = _is_private(call.json, repo.private)
        return {}


@dataclass
class _Call:
    headers: object
    body: bytes
    path: str
    query: dict

    @property
    def json(self):
        return json.loads(self.body or b"{}")


def _is_private(settings, default):
    """Older clients send "private", and newer ones "visibility"."""
    return settings["visibility"] == "private" if "visibility" in settings else settings.get("private", default)


def _is_large(path):
    return path.endswith(LARGE_SUFFIXES) or bool(re.search(r"\.z[0-9]+$", path))  # a zip's volumes are large


def _large_blob(repo, value):
    key, size = value["oid"], value.get("size")
    if key not in repo.stored and "xet" not in repo.stored:
        raise Refusal(400, "The commit points to a file that does not exist")
    if size is None:  # a copy
        size = next(blob.size for files in repo.commits.values() for blob in files.values() if blob.key == key)
    return Blob(key, size, "xet" if value["algo"] == "xet" else "lfs", key[:40])


def _file(path, **headers):
    if not path.is_file():
        raise Refusal(404, "Not found")
    return Reply(path, 200, {"Accept-Ranges": "bytes", **headers})


def _front_matter(card):
    match = re.match(r"\s*---\r?\n(.*?)\n---", card, re.DOTALL)
    return yaml.safe_load(match[1]) if match else None


_NAME, _PART = "([^/]+/[^/]+)", "([^/]+)"
_REPO = f"/api/datasets/{_NAME}"
_ROUTES = [
    ("hub", f"GET /datasets/{_NAME}/resolve/{_PART}/(.+)", "_resolve"),
    ("files", f"GET /blobs/([0-9a-f]+)/{_PART}/.*", "_blob"),
    ("files", r"GET /static/(\d+)/(.*)", "_static"),
    ("files", f"PUT /upload/{_NAME}/{_PART}", "_upload"),
    ("hub", "POST /api/repos/create", "_create"),
    ("hub", "POST /api/validate-yaml", "_validate_yaml"),
    ("hub", f"GET {_REPO}(?:/revision/{_PART})?", "_info"),
    ("hub", f"GET {_REPO}/tree/{_PART}(?:/(.*))?", "_tree"),
    ("hub", f"POST {_REPO}/paths-info/{_PART}", "_paths_info"),
    ("hub", f"POST {_REPO}/preupload/{_PART}", "_preupload"),
    ("hub", rf"POST /datasets/{_NAME}\.git/info/lfs/objects/batch", "_batch"),
    ("hub", f"GET {_REPO}/xet-write-token/.+", "_xet_token"),
    ("hub", f"POST {_REPO}/commit/{_PART}", "_commit"),
    ("hub", f"GET {_REPO}/refs", "_refs"),
    ("hub", f"GET {_REPO}/commits/{_PART}", "_commits"),
    ("hub", "GET /api/whoami-v2", "_whoami"),
    ("hub", f"GET {_REPO}/discussions", "_pulls"),
    ("hub", f"POST {_REPO}/discussions", "_open_pull"),
    ("hub", f"GET {_REPO}/discussions/{_PART}", "_pull"),
    ("hub", f"POST {_REPO}/discussions/{_PART}/status", "_pull_status"),
    ("hub", f"POST {_REPO}/discussions/{_PART}/merge", "_merge"),
    ("hub", f"POST {_REPO}/tag/{_PART}", "_tag"),
    ("hub", f"PUT {_REPO}/settings", "_settings"),
]
