"""A known secret is masked whatever stands around it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mj.schema.masking import Masker

LINE = st.text("Qz7+", min_size=6, max_size=12)
AROUND = st.lists(st.sampled_from(["://", "a", "@", "?", "key=", '"', " ", "-H "])).map("".join)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(LINE, min_size=1, max_size=3), AROUND, AROUND)
def test_no_line_of_a_known_secret_is_shown(lines, before, after):
    masker = Masker(["\n".join(lines)])
    for line in lines:
        assert line not in masker.line(before + line + after)
