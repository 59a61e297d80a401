import asyncio
import json
import traceback

import pytest

from runreel.schemas.events import Error, Label
from runreel.schemas.messages import Flag
from runreel.stream import derive
from runreel.stream.trajectories.signatures import masked, signature
from tests.kit.runs import ended, started, step


def of_error(error):
    flag = Flag("exception", "failure", str(error))
    return signature(derive.trajectory("r", [started(), ended(0, error=error)], [flag]))


def of_call(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    trace = "".join(traceback.format_exception(caught.value))
    return of_error(Error(type=caught.typename, message=str(caught.value), traceback=trace))


def of_flag(rule, evidence, tool="find"):
    events = started(), step(1, tool), ended(1)
    return signature(derive.trajectory("r", events, [Flag(rule, "failure", evidence, 1)]))


def of_frames(*frames):
    lines = [f'  File "{path}", line 7, in {name}\n    go()\n' for path, name in frames]
    trace = f"Traceback (most recent call last):\n{''.join(lines)}OSError\n"
    return of_error(Error(type="OSError", message="", traceback=trace))


def total(order):
    return order["price"]


def discount(order):
    return [order["price"] for _ in "1"]


def balance(name):
    return {}[name]


def greet(name):
    raise LookupError(f"no customer called {name}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("order A-17 took 30.5s, -3 left.", "order # took # left."),
        ("run 019b2c3d-aaaa-7bbb-8ccc-0123456789ab at 2026-01-02T03:04:05Z", "run # at #"),
        ("no reply to call_aBcDeFgHiJkLmNoPq or deadbeef", "no reply to # or #"),
        ("mail to ann@shop.example bounced", "mail to # bounced"),
        ("GET https://shop.example/a?b=c failed (twice)", "GET # failed (twice)"),
        (r"I/O on /srv/ann, docs/ann.txt and C:\Users\ann", "I/O on # and C:#"),
        ("can't find 'O'Brien' or \"Ann Lee\" and won't", "can't find # or # and won't"),
        ("bad rows [1, [2], {'a': ']'}] in {'cut': 'sho", "bad rows # in #"),
        ("ids 1, 2, 3 are taken", "ids # are taken"),
        ("'Order2' object is not callable", "'Order2' object is not callable"),
        (
            "expected 'int', got 'ann' from S3UploadError",
            "expected 'int', got # from S3UploadError",
        ),
        ("unsupported operand type(s) for +: 'Decimal' and 'Money'", None),
        ("a [1\nb 'c\nd", "a #\nb #\nd"),
    ],
)
def test_masking_removes_data_and_keeps_wording(text, expected):
    assert masked(text) == (expected or text)


@pytest.mark.parametrize(
    "unit", ["a", "a-", "a.", "'", " 'a", "[", "/", "\\", "# ", "a_A", "\u201c"]
)
def test_hostile_text_is_masked_without_backtracking(unit):
    # In quadratic time these would not end.
    assert masked(unit * 200_000 + "\norder 7").endswith("\norder #")


def test_a_key_written_in_the_code_stays_and_one_from_the_data_does_not():
    assert of_call(total, {}) == "exception: KeyError: 'price' in test_signatures.total"
    assert {of_call(balance, name) for name in ("alice", "Bob O'Neil", 7, "")} == {
        "exception: KeyError: # in test_signatures.balance"
    }


def test_the_same_message_from_another_function_is_another_bug():
    assert of_call(discount, {}) == "exception: KeyError: 'price' in test_signatures.discount"


def test_an_f_string_shows_which_plain_words_are_data():
    expected = "exception: LookupError: no customer called # in test_signatures.greet"
    assert of_call(greet, "alice") == of_call(greet, "Bob Lee") == expected


def test_an_error_in_a_library_belongs_to_its_caller():
    def parse(text):
        return json.loads(text)

    assert {of_call(parse, text) for text in ("", '{"a', "[1 2]")} == {
        "exception: JSONDecodeError in test_signatures.parse"
    }


@pytest.mark.parametrize(
    ("app", "libraries", "standard"),
    [
        ("/releases/41/", "/v/lib/python3.11/site-packages/", "/usr/lib/python3.11/"),
        ("/v/lib/python3.13/site-packages/", "/v/lib/python3.13/site-packages/", "<frozen "),
        ("C:\\app\\", "C:\\v\\Lib\\site-packages\\", "C:\\Python312\\Lib\\"),
    ],
)
def test_where_the_code_is_installed_does_not_matter(app, libraries, standard):
    found = of_frames(
        (f"{libraries}runreel/producers/runs.py", "call"),
        (f"{app}shop/agent.py", "handle"),
        (f"{app}shop/pay/__init__.py", "charge"),
        (f"{libraries}httpx/_client.py", "send"),
        (f"{standard}socket.py", "connect"),
    )
    assert found == "exception: OSError in pay.charge"


def test_a_chain_is_named_by_its_end_and_a_group_by_its_member():
    def wrap():
        try:
            total({})
        except KeyError as error:
            raise RuntimeError("no total") from error

    async def together(function):
        async def task():
            function({})

        async with asyncio.TaskGroup() as group:
            group.create_task(task())

    assert of_call(wrap) == "exception: RuntimeError: no total in test_signatures.wrap"
    for function in (total, discount):
        assert of_call(asyncio.run, together(function)) == of_call(function, {})


def test_a_long_message_does_not_push_out_the_function():
    def complain():
        raise ValueError("very " * 900)

    found = of_call(complain)
    assert found.endswith("very in test_signatures.complain")
    assert len(found) < 200


def test_step_names_are_not_masked():
    assert of_flag("tool_error", "s3_get: no key 'a' in b7", "s3_get") == (
        "tool_error: s3_get: no key # in #"
    )


@pytest.mark.parametrize("rule", ["refusal", "suspect", "unknown_tool", "rude_reply"])
def test_free_text_does_not_split_a_cluster(rule):
    assert of_flag(rule, "I would rather not") == of_flag(rule, "Sorry, no") == rule


def test_a_warning_has_no_signature_and_a_bad_label_has():
    events, flags = [started(), ended(0)], [Flag("tool_error", "warning", "find: no")]
    label = Label(source="b", name="success", value="false")
    assert signature(derive.trajectory("r", events, flags)) is None
    assert signature(derive.trajectory("r", [*events, label], flags)) == "label: success is false"
