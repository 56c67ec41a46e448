"""A backbone's published weights, from a stand-in for the hub on the loopback interface."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from huggingface_hub import constants, file_download
from safetensors.torch import save

from cosodkit_models import create_model, load_checkpoint, load_recipe, save_checkpoint
from cosodkit_models.model import pretrained
from cosodkit_models.model.checkpoint import checkpoint_bytes, read_checkpoint
from cosodkit_models.training.fine_tuning import start_from
from tests.pictures import TINY

OLD, NEW = "f" * 40, "a" * 40
FROZEN = TINY | {"backbone.train": "none", "backbone.pretrained": True}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = hub.main if revision == "main" else revision
        found = name == "model.safetensors" and commit in hub.files
        content = hub.files[commit] if found else b""
        self.send_response(200 if found else 404)
        if found:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        else:
            missing = "Entry" if commit in hub.files else "Revision"
            self.send_header("X-Error-Code", f"{missing}NotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.server.in_transit(self.do_HEAD()))

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves ``files`` by commit, each as ``in_transit`` leaves it."""

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cache, self.files, self.requests, self.in_transit = cache, {}, [], bytes
        self.publish(OLD)

    def publish(self, commit):
        self.files[commit], self.main = save(timm.create_model("test_resnet").state_dict()), commit

    def clear_cache(self):
        shutil.rmtree(self.cache)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "cache") as server:
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HF_HUB_CACHE": str(server.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)

        def file_address(repo_id, filename, revision, **_):
            return f"{address}/{repo_id}/resolve/{revision}/{filename}"

        # The client's own template is fixed on import.
        monkeypatch.setattr(file_download, "hf_hub_url", file_address)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def path(hub, tmp_path):
    """A checkpoint that leaves out the backbone of the commit ``OLD``, which is now cached."""
    save_checkpoint(create_model("deepacg", overrides=FROZEN), tmp_path / "model.safetensors")
    hub.requests.clear()
    return tmp_path / "model.safetensors"


@pytest.fixture
def unpinned(path):
    """The same checkpoint as version 0.1.0 wrote it."""
    header, tensors = read_checkpoint(path)
    del header["checksum"], header["backbone_revision"]
    (other := path.with_name("old.safetensors")).write_bytes(
        save(tensors, {"cosodkit": json.dumps(header)})
    )
    return other


def cache_main():
    timm.create_model("test_resnet", pretrained=True)


def test_a_checkpoint_loads_its_commit_after_the_hub_has_changed(hub, path):
    assert read_checkpoint(path)[0]["backbone_revision"] == OLD
    hub.publish(NEW)
    hub.clear_cache()
    cache_main()
    assert checkpoint_bytes(load_checkpoint(path)) == path.read_bytes()


def test_cached_weights_need_no_network(hub, path, unpinned):
    hub.publish(NEW)
    cache_main()
    hub.requests.clear()
    for each in (path, unpinned):
        assert checkpoint_bytes(load_checkpoint(each)) == path.read_bytes()
    tuned, _ = start_from(path, load_recipe("deepacg", FROZEN), [])
    assert (tuned.backbone.revision, tuned.backbone.is_as_published()) == (OLD, True)
    assert create_model("deepacg", overrides=FROZEN).backbone.revision == NEW
    assert not hub.requests


def test_weights_fetched_by_commit_serve_training_with_no_network(hub, path):
    hub.clear_cache()
    load_checkpoint(path)
    hub.requests.clear()
    assert create_model("deepacg", overrides=FROZEN).backbone.revision == OLD
    assert not hub.requests


def test_a_checkpoint_with_no_commit_tries_a_shipped_models(hub, path, unpinned, monkeypatch):
    hub.publish(NEW)
    hub.clear_cache()
    with pytest.raises(ValueError, match=r"old\.safetensors was trained on other weights"):
        load_checkpoint(unpinned)
    monkeypatch.setattr(pretrained, "_WEIGHTS", path.parent)
    assert load_checkpoint(unpinned).backbone.revision == OLD


def test_a_commit_that_is_gone_falls_back_on_main_only_if_the_weights_are_the_same(hub, path):
    hub.files, hub.main = {NEW: hub.files[OLD]}, NEW
    hub.clear_cache()
    assert load_checkpoint(path).backbone.revision == NEW
    hub.publish(NEW)
    hub.clear_cache()
    with pytest.raises(ValueError, match=rf"other weights.*/resolve/{OLD}/.*--backbone-weights"):
        load_checkpoint(path)


def uses(path):
    return lambda: load_checkpoint(path), lambda: create_model("deepacg", overrides=FROZEN)


def test_a_dropped_download_is_a_message_and_the_next_try_works(hub, path):
    for use in uses(path):
        hub.clear_cache()
        hub.in_transit = lambda content: content[: len(content) // 2]
        with pytest.raises(OSError, match=r"could not be downloaded.*Try again"):
            use()
        hub.in_transit = bytes
        assert use().backbone.revision == OLD


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-999],
        lambda _: b"",
        lambda content: content[:-99999] + bytes(99999),
    ],
    ids=["cut off", "empty", "zeroed"],
)
def test_damaged_cached_weights_are_a_message_whose_advice_works(damage, hub, path):
    (folder,) = hub.cache.glob("models--*")
    for use in uses(path):
        (folder / "snapshots" / OLD / "model.safetensors").write_bytes(damage(hub.files[OLD]))
        with pytest.raises(OSError, match="cut off or damaged") as caught:
            use()
        assert f"Delete the folder {folder}," in str(caught.value)
        shutil.rmtree(folder)
        assert use().backbone.revision == OLD
