import logging

import huggingface_hub
import pytest
from huggingface_hub.errors import XetDownloadError
from huggingface_hub.utils import httpx

from tests.support.fake_hub import NAME, fake_hub, files_in, serving
from tests.support.tiny_backbones import shard, write_backbone
from whenwhat_core.backbones.families import (
    has_image_tower,
    has_text_tower,
    load_backbone,
    weights_id,
)
from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.errors import InputError


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with fake_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.fixture
def clip(tmp_path):
    write_backbone(tmp_path / "clip", "clip")
    return tmp_path / "clip"


def test_only_what_is_needed_is_downloaded_and_its_size_is_announced(hub, clip, caplog):
    files = files_in(clip)
    hub.publish(files | {"pytorch_model.bin": b"unwanted"})
    assert has_text_tower(NAME) and has_image_tower(NAME)
    assert hub.downloads == ["config.json"]
    with caplog.at_level(logging.INFO):
        load_backbone(NAME)
    assert weights_id(NAME) == weights_id(str(clip))
    assert sorted(hub.downloads) == ["config.json", "model.safetensors", "preprocessor_config.json"]
    size = f"{len(files['model.safetensors']) / 1000:.1f} kB"
    assert f"model.safetensors of {NAME} from the Hugging Face hub ({size})" in caplog.text


def test_a_cached_model_needs_no_network_even_if_it_lacks_an_optional_file(hub, tmp_path):
    write_backbone(folder := tmp_path / "bert", "bert")
    (folder / "sentence_bert_config.json").unlink()
    shard(folder)
    hub.publish(files_in(folder))
    first = weights_id(NAME)
    hub.requests.clear()
    assert TextEncoder(NAME).weights_id == first == weights_id(str(folder))
    assert not hub.requests


def test_a_partly_filled_cache_is_completed_from_its_own_revision(hub, clip):
    hub.publish(files := files_in(clip))
    for file in ("config.json", "model.safetensors"):  # as another tool leaves it
        huggingface_hub.hf_hub_download(NAME, file)
    hub.publish(files | {"preprocessor_config.json": b"{}", "tokenizer.json": b"{}"})
    assert load_backbone(NAME)[0] == load_backbone(str(clip))[0]
    assert weights_id(NAME, text=True) == weights_id(str(clip), text=True)
    assert hub.downloads.count("model.safetensors") == 1


def test_a_new_revision_has_another_id(hub, clip):
    hub.publish(files_in(clip))
    before = weights_id(NAME)
    write_backbone(clip, "clip", seed=1)
    hub.publish(files_in(clip))
    huggingface_hub.hf_hub_download(NAME, "config.json")  # another tool moves the cache on
    assert before != weights_id(NAME) == weights_id(str(clip))


def test_pytorch_weights_are_taken_from_the_converters_pull_request(hub, clip):
    main = files_in(clip) | {"pytorch_model.bin": b"current"}
    right = {"model.safetensors": main.pop("model.safetensors")}
    wrong = {"model.safetensors": b"other weights"}
    hub.publish(main)
    hub.open_pull_request("a-stranger", main | wrong)
    hub.open_pull_request("SFconvertbot", main | wrong, status="closed")
    hub.open_pull_request("SFconvertbot", main | wrong | {"pytorch_model.bin": b"older"})
    with pytest.raises(InputError, match=f"whenwhat convert {NAME} FOLDER"):
        load_backbone(NAME)

    hub.open_pull_request("SFconvertbot", main | right)
    assert weights_id(NAME) == weights_id(str(clip))
    assert "pytorch_model.bin" not in hub.downloads
    hub.requests.clear()
    assert load_backbone(NAME)[0] == load_backbone(str(clip))[0]
    assert not hub.requests


@pytest.mark.parametrize("error", [XetDownloadError, RuntimeError, httpx.DecodingError])
def test_any_error_of_a_download_is_a_message(hub, clip, error):
    def failing(request):
        if request.method == "GET" and request.url.path.endswith(".safetensors"):
            raise error("the transfer broke")
        return hub.answer(request)

    hub.publish(files_in(clip))
    with serving(failing), pytest.raises(InputError, match="be downloaded: the transfer broke"):
        load_backbone(NAME)


def test_an_unknown_name_is_a_message(hub):
    with pytest.raises(InputError, match="someone/else is no folder here, and could not be down"):
        load_backbone("someone/else")


@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (401, {}, "the hub has no such model"),
        (401, {"X-Error-Code": "GatedRepo"}, "it is gated"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "resource is disabled"),
    ],
)
def test_a_refusal_gives_its_cause(hub, status, headers, cause):
    refusing = serving(lambda _: httpx.Response(status, headers=headers))
    with refusing, pytest.raises(InputError, match=cause):
        load_backbone(NAME)


def test_a_gated_model_that_lists_its_files_is_called_gated(hub, clip):
    def gated(request):
        if "/resolve/" in request.url.path:
            return httpx.Response(401, headers={"X-Error-Code": "GatedRepo"})
        return hub.answer(request)

    hub.publish(files_in(clip))
    with serving(gated), pytest.raises(InputError, match="it is gated"):
        load_backbone(NAME)


@pytest.mark.parametrize("partly_cached", [False, True])
def test_a_hub_that_does_not_answer_is_given_up(hub, clip, monkeypatch, partly_cached):
    def silent(request):
        raise httpx.ConnectTimeout(f"waited {request.extensions['timeout']['connect']} s")

    hub.publish(files_in(clip))
    if partly_cached:
        huggingface_hub.hf_hub_download(NAME, "config.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 3)
    with serving(silent), pytest.raises(InputError, match="waited 3 s"):
        load_backbone(NAME)
