"""A page on this machine for trying runs on videos."""

import functools
import html
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gebc_jax.captioner import Captioner
from hlgt_jax.grounder import Grounder
from input_pipeline.config import as_paths
from input_pipeline.features.sources import holds_videos
from input_pipeline.video.finding import find_videos
from whenwhat.plots import timeline
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import RunFolder

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # Gradio reads this as it is imported
try:
    import gradio as gr
except ImportError:
    raise InputError("The app needs an extra: pip install '.[app]' in the checkout.") from None

_PLAYER = "document.querySelector('#player video')"
_JUMP = f"(span) => {{ const p = {_PLAYER}; if (p) p.currentTime = parseFloat(span); }}"
_READ_TIME = f"(video, at, label) => [video, {_PLAYER}?.currentTime ?? at, label]"


def _showing_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapped(video: str | None, *arguments: Any) -> Any:
        try:
            if not video:
                raise InputError("Pick or upload a video first.")
            return function(Path(video), *arguments)
        except InputError as error:  # Gradio shows the message as HTML
            raise gr.Error(html.escape(str(error)), print_exception=False) from None

    return wrapped


def _grounding_panel(grounder: Grounder, player: gr.Video) -> Callable[[], None]:
    encode = functools.lru_cache(maxsize=8)(grounder.encode)
    sentence = gr.Textbox(label="When does this happen?", submit_btn="Find", max_lines=1)
    spans = gr.Radio([], label="Moments, best first. Click one to jump there.", elem_id="spans")

    @_showing_errors
    def find(path: Path, text: str) -> tuple[gr.Radio, Any]:
        video = encode(path)
        (answer,) = grounder.answer(video, [text])
        choices = [
            f"{start:.1f} to {end:.1f} s (score {score:.2f})"
            for start, end, score in answer.moments[:5]
        ]
        figure = timeline(video.duration, [(text, answer)], path)
        chance = f"The chance that it happens in this video at all: {answer.presence:.2f}"
        chance = chance if choices else f"Nothing found. {chance}"
        return gr.Radio(choices, value=None, info=chance), figure

    def add_timeline() -> None:
        plot = gr.Plot(show_label=False, format="png")
        sentence.submit(find, [player, sentence], [spans, plot])
        spans.input(None, spans, js=_JUMP)
        player.change(lambda: (gr.Radio([], value=None), None), outputs=[spans, plot])

    return add_timeline


def _captioning_panel(captioner: Captioner, player: gr.Video) -> None:
    encode = functools.lru_cache(maxsize=8)(captioner.encode)
    label = gr.Dropdown(
        ["", *captioner.labels], label="Type of boundary", visible=bool(captioner.labels)
    )
    button = gr.Button("What changed where the player is?", variant="primary")
    at = gr.Number(0, label="Seconds", precision=2)
    with gr.Row():
        fields = [
            gr.Textbox(label=name, interactive=False, min_width=100)
            for name in ("Subject", "Before", "After")
        ]

    @_showing_errors
    def describe(path: Path, seconds: float | None, kind: str) -> tuple[Any, ...]:
        return seconds, *captioner.caption(encode(path), seconds or 0, label=kind).in_words()

    button.click(describe, [player, at, label], [at, *fields], js=_READ_TIME)
    at.submit(describe, [player, at, label], [at, *fields])


def _own_videos(runs: Sequence[RunFolder]) -> dict[str, Path]:
    """The videos that a run trained on, or the sample that a demo left."""
    for run in runs:
        for folder in [
            *as_paths(run.read_manifest().config["data"]["features"]),
            run.folder / "data/videos",
        ]:
            if holds_videos(folder):
                return find_videos(folder)
    return {}


def serve(runs: Sequence[RunFolder], folder: Path | None, port: int | None) -> None:
    """Takes a grounding run, captioning runs, or both. Listens on loopback until interrupted."""
    by_task: dict[str, list[Path]] = {"grounding": [], "captioning": []}
    for run in runs:
        by_task[run.read_manifest().config["task"]].append(run.folder)
    if len(by_task["grounding"]) > 1:
        raise InputError("The app takes one grounding run.")
    videos = {
        n: str(p.resolve())
        for n, p in (find_videos(folder) if folder else _own_videos(runs)).items()
    }

    with gr.Blocks(title="whenwhat", analytics_enabled=False, delete_cache=(3600, 86400)) as page:
        add_timeline = None
        gr.Markdown("## whenwhat")
        with gr.Row():
            with gr.Column():
                picker = gr.Dropdown(list(videos), label="Video", visible=bool(videos))
                first = next(iter(videos.values()), None)
                player = gr.Video(
                    first,
                    sources=["upload"],
                    interactive=True,
                    elem_id="player",
                    height=360,
                    show_label=False,
                )
                picker.change(videos.get, picker, player)
            with gr.Column():
                if by_task["grounding"]:
                    add_timeline = _grounding_panel(Grounder.load(*by_task["grounding"]), player)
                if by_task["captioning"]:
                    _captioning_panel(Captioner.load(*by_task["captioning"]), player)
        if add_timeline:
            add_timeline()
    page.launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        ssr_mode=False,
        allowed_paths=list(videos.values()),
        footer_links=[],
        # The default theme loads its fonts from Google.
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
    )
