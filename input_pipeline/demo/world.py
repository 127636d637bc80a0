"""The demo world: generated clips of coloured shapes that appear, move and change.

A clip is a run of events, each a colour, a shape and an action. From one event to the next just
one of the three changes, so every sentence has neighbours that match most of its words. Events
start at random times, so a model that does not look at the video cannot find them.
"""

import dataclasses

import numpy as np

SECONDS, FPS, PIXELS = 24, 2, 48
SHORTEST, LONGEST = 2.5, 5.5  # an event, in seconds

COLOURS = {
    "red": (230, 50, 50),
    "green": (50, 200, 70),
    "blue": (60, 100, 240),
    "yellow": (240, 220, 50),
    "purple": (190, 70, 230),
    "white": (240, 240, 240),
}
# Each gives the signed distance to the shape's edge, for a shape of radius 1 at the origin.
SHAPES = {
    "circle": lambda x, y: np.hypot(x, y) - 1,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) - 0.85,
    "triangle": lambda x, y: np.maximum(0.866 * abs(x) - 0.5 * y, y) - 0.6,
    "cross": lambda x, y: np.maximum(
        np.maximum(abs(x), abs(y)) - 1, np.minimum(abs(x), abs(y)) - 0.3
    ),
}


@dataclasses.dataclass(frozen=True)
class Action:
    change: tuple[float, float, float]  # of x, y and radius over the event, as shares of the frame
    base: str
    present: str
    ongoing: str


ACTIONS = (
    Action((-0.28, 0, 0), "move left", "moves left", "moving left"),
    Action((0.28, 0, 0), "move right", "moves right", "moving right"),
    Action((0, -0.28, 0), "move up", "moves up", "moving up"),
    Action((0, 0.28, 0), "move down", "moves down", "moving down"),
    Action((0, 0, 0.06), "grow", "grows", "growing"),
    Action((0, 0, -0.06), "shrink", "shrinks", "shrinking"),
    Action((0, 0, 0), "stand still", "stands still", "standing still"),
)
# The x, y and radius that keep a shape inside the frame and large enough to tell.
_LOWEST, _HIGHEST = np.array([0.2, 0.2, 0.085]), np.array([0.8, 0.8, 0.21])


@dataclasses.dataclass(frozen=True)
class Event:
    start: float
    end: float
    colour: str
    shape: str
    action: Action
    pose: tuple[float, ...]  # x, y and radius at the start

    @property
    def subject(self) -> str:
        return f"{self.colour} {self.shape}"

    def sentence(self, rng: np.random.Generator) -> str:
        forms = (
            f"the {self.subject} {self.action.present}",
            f"a {self.subject} is {self.action.ongoing}",
        )
        return forms[rng.integers(len(forms))]


def invent_events(rng: np.random.Generator) -> list[Event]:
    """One clip's events, in order. No two of them fit the same sentence."""
    events: list[Event] = []
    time = round(rng.uniform(0, 3), 1)
    while time + SHORTEST <= SECONDS:
        end = min(round(time + rng.uniform(SHORTEST, LONGEST), 1), SECONDS)
        options: list[tuple[str, str, Action]] = []
        if events and events[-1].end == time:
            last = events[-1]
            pose = np.add(last.pose, last.action.change)
            kinds = (
                [(colour, last.shape, last.action) for colour in COLOURS],
                [(last.colour, shape, last.action) for shape in SHAPES],
                [(last.colour, last.shape, action) for action in ACTIONS],
            )
            for kind in rng.permutation(len(kinds)):
                options = options or _possible(kinds[kind], pose, events)
        else:
            pose = rng.uniform(_LOWEST, _HIGHEST)
            everything = [(c, s, action) for c in COLOURS for s in SHAPES for action in ACTIONS]
            options = _possible(everything, pose, events)
        if options:
            events.append(Event(time, end, *options[rng.integers(len(options))], tuple(pose)))
            time = end
        if not options or rng.random() < 0.15:  # the shape leaves, and another comes
            time = round(time + rng.uniform(1, 2.5), 1)
    return events


def _possible(
    options: list[tuple[str, str, Action]], pose: np.ndarray, events: list[Event]
) -> list[tuple[str, str, Action]]:
    used = {(event.colour, event.shape, event.action) for event in events}
    ends = {action: pose + action.change for action in ACTIONS}
    fits = {action: ((end >= _LOWEST) & (end <= _HIGHEST)).all() for action, end in ends.items()}
    return [option for option in options if fits[option[2]] and option not in used]


def render(events: list[Event], *, fps: float = FPS, pixels: int = PIXELS) -> np.ndarray:
    """The clip's frames, uint8 [time, pixels, pixels, 3]. Frame i shows the time i / fps."""
    times = np.arange(round(SECONDS * fps)) / fps
    frames = np.zeros((len(times), pixels, pixels, 3), np.uint8)
    axis = (np.arange(pixels, dtype=np.float32) + 0.5) / pixels
    for event in events:
        shown = (times >= event.start) & (times < event.end)
        progress = (times[shown] - event.start) / (event.end - event.start)
        poses = np.add(event.pose, progress[:, None] * event.action.change).astype(np.float32)
        x, y, radius = poses.T[..., None, None]
        distance = SHAPES[event.shape]((axis - x) / radius, (axis[:, None] - y) / radius)
        coverage = np.clip(0.5 - distance * radius * pixels, 0, 1)
        for channel, level in enumerate(COLOURS[event.colour]):
            frames[shown, :, :, channel] = coverage * level
    return frames


def boundaries(video: str, events: list[Event]) -> list[dict[str, str | float]]:
    """What changes at each end of each event, in the form of Kinetics-GEBC."""
    changes = []  # time, label, subject, before, after
    for before, event, after in zip([None, *events], events, [*events[1:], None], strict=False):
        if before is None or before.end < event.start:
            changes.append((event.start, "Subject", event.subject, "/0", "/1"))
        elif before.colour != event.colour:
            states = f"in {before.colour}", f"turn {event.colour}"
            changes.append((event.start, "Color", event.shape, *states))
        elif before.shape != event.shape:
            states = f"being a {before.shape}", f"become a {event.shape}"
            changes.append((event.start, "Object", f"{event.colour} shape", *states))
        else:
            states = before.action.ongoing, event.action.base
            changes.append((event.start, "Action", event.subject, *states))
        if after is None or event.end < after.start:
            changes.append((event.end, "Subject", event.subject, "/1", "/0"))
    changes = [change for change in changes if 1 <= change[0] <= SECONDS - 1]
    times = [0.0, *(change[0] for change in changes), float(SECONDS)]
    return [
        {
            "boundary_id": f"{video}_{index}",
            "timestamp": time,
            "prev_timestamp": times[index],
            "next_timestamp": times[index + 2],
            "label": f"Change of {label}",
            "subject": subject,
            "status_before": status_before,
            "status_after": status_after,
        }
        for index, (time, label, subject, status_before, status_after) in enumerate(changes)
    ]
