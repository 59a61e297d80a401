import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runreel.cli.mcp_server.paging import CONTINUED, KEPT_ANSWERS, Pager, pages, wire_size
from runreel.cli.mcp_server.quoting import own_frames
from runreel.errors import RunreelError


@settings(max_examples=60)
@given(st.lists(st.text('a"\\é😀\t ', max_size=150), min_size=1, max_size=8))
def test_pages_fit_and_lose_nothing(lines):
    found = list(pages(lines, size=64))
    assert [has_more for _, has_more in found] == [True] * (len(found) - 1) + [False]
    assert max(wire_size(text) for text, _ in found) <= 64
    whole = "\n".join(text for text, _ in found).replace(f"\n{CONTINUED}", "")
    assert whole == "\n".join(lines)


def test_control_characters_and_lone_surrogates_become_escapes():
    assert list(pages(["a\x1b[2J\r\ud800"])) == [(r"a\x1b[2J\r\ud800", False)]


def cursor_of(page):
    return re.search(r'cursor="(.*?)"', page)[1]


def test_a_cursor_gives_the_same_page_twice_and_says_when_it_is_gone():
    pager = Pager()
    cursor = cursor_of(pager.first(map(str, range(5000))))
    second = pager.more(cursor)
    assert pager.more(cursor_of(second)) != second == pager.more(cursor)
    for _ in range(KEPT_ANSWERS):
        pager.first(["x" * 10_000])
    for gone in (cursor, "", "-²"):
        with pytest.raises(RunreelError, match="make the first call again"):
            pager.more(gone)


def test_a_short_traceback_keeps_the_users_frames_and_the_innermost():
    def frame(path):
        return f'  File "{path}", line 1, in f\n    f()\n'

    own, library = frame("/app/shop.py"), frame("/venv/lib/python3.12/site-packages/a.py")
    given = f"{own}    ^^^\n{library * 3}{own}{library * 2}KeyError: 1\n"
    expected = f"{own}  (3 in libraries)\n{own}  (1 in libraries)\n{library}KeyError: 1\n"
    assert own_frames(given) == expected
