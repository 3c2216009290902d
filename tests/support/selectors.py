"""Hypothesis strategies for selectors, and a reference implementation of selector matching."""

from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st

NAMES = ["a", "A", "b", "é"]
TIMES = [
    datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC),
    *(
        datetime(2030, 5, 17, 9, 30, tzinfo=UTC) + timedelta(microseconds=offset)
        for offset in range(3)
    ),
    datetime(9999, 1, 1, tzinfo=UTC),
]


@st.composite
def selectors(draw):
    names = st.lists(st.sampled_from([*NAMES, "unknown"]), min_size=1, max_size=3)
    since, until = sorted(draw(st.lists(st.sampled_from(TIMES), min_size=2, max_size=2)))
    options = dict.fromkeys(("identity", "camera", "exclude_camera", "track"), names)
    options |= {"since": st.just(since), "until": st.just(until)}
    field_names = draw(st.lists(st.sampled_from(list(options)), max_size=3, unique=True))
    return {name: draw(options[name]) for name in field_names}


def matches_selector(image, selector):
    time = image["captured_at"]
    return (
        all(
            image[name] in selector[name]
            for name in ("identity", "camera", "track")
            if name in selector
        )
        and image["camera"] not in selector.get("exclude_camera", [])
        and ("since" not in selector or (time is not None and time >= selector["since"]))
        and ("until" not in selector or (time is not None and time <= selector["until"]))
    )
