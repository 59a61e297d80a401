import asyncio
import contextlib
import copy
import functools
import inspect
import pickle
import sys

import pytest

import runreel
from tests.kit.commands import script, spawn, sql
from tests.kit.runs import record

executed = []
DILL = pytest.mark.skipif(sys.version_info >= (3, 15), reason="dill cannot pickle code there yet")


def did(value):
    executed.append(value)
    return value


def add(first, second):
    return did(first + second)


class Adder:
    step = 1

    def __call__(self, number):
        return did(number + self.step)


def uses(above, below):
    """Each of Python's decorators with one of these around it, and a use that gives 3."""

    def both(decorator):
        return lambda function: above(decorator(below(function)))

    class Shop:
        @both(staticmethod)
        def static(number):
            return did(number)

        @both(classmethod)
        def of_class(cls, number):
            return did(number if cls is Shop else None)

        @both(property)
        def read(self):
            return did(3)

        written = property(lambda self: 3)

        @both(written.setter)
        def written(self, number):
            did(number)

        @both(functools.cached_property)
        def kept(self):
            return did(3)

        @both(functools.cache)
        def cached(self, number):
            return did(number)

        @both(lambda function: functools.partialmethod(function, 1))
        def partly(self, first, second):
            return add(first, second)

        @both(functools.singledispatchmethod)
        def dispatched(self, number):
            raise NotImplementedError

        @dispatched.register
        @below
        def _(self, number: int):
            return did(number)

        @both(contextlib.contextmanager)
        def managed(self):
            yield did(3)

        @both(contextlib.asynccontextmanager)
        async def managed_async(self):
            yield did(3)

        partial = above(functools.partial(below(add), 1))
        instance = above(below(Adder()))
        bound = above(below(Adder().__call__))

    @both(functools.singledispatch)
    def generic(number):
        raise NotImplementedError

    generic.register(int, below(did))

    def write(shop):
        shop.written = 3
        return shop.written

    def cache(shop):
        Shop.cached.cache_clear()
        return shop.cached(3) and (Shop.cached.cache_info().maxsize or shop.cached(3))

    def manage(shop):
        with shop.managed() as number:
            return number

    async def manage_async(shop):
        async with shop.managed_async() as number:
            return number

    return Shop, {
        "staticmethod": lambda shop: shop.static(3),
        "classmethod": lambda shop: shop.of_class(3),
        "property": lambda shop: shop.read,
        "setter": write,
        "cached_property": lambda shop: shop.kept and shop.kept,
        "cache": cache,
        "partialmethod": lambda shop: shop.partly(2),
        "singledispatchmethod": lambda shop: shop.dispatched(3),
        "singledispatch": lambda shop: generic(3),
        "contextmanager": manage,
        "asynccontextmanager": lambda shop: asyncio.run(manage_async(shop)),
        "partial": lambda shop: (
            shop.partial(2) if sys.version_info < (3, 14) else type(shop).partial(2)
        ),
        "callable object": lambda shop: shop.instance(2),
        "bound method": lambda shop: shop.bound(2),
    }


def same(function):
    return function


def placed(decorator, is_above):
    return uses(decorator, same) if is_above else uses(same, decorator)


@pytest.mark.parametrize("is_above", [True, False])
def test_a_tool_is_one_step_whichever_decorator_it_is_combined_with(is_above):
    runreel.init()
    shop, named = placed(runreel.tool, is_above)
    everything = dict.fromkeys(named, 3)

    def handle():
        return {name: use(shop()) for name, use in named.items()}

    assert handle() == everything
    run = record(runreel.agent(handle))
    assert (run.output, len(run.steps)) == (everything, len(named) + is_above)  # the cache's hit
    executed.clear()
    assert (runreel.replay(run, handle).verdict, executed) == ("reproduced", [])


@pytest.mark.parametrize("is_above", [True, False])
def test_an_agent_is_one_run_whichever_decorator_it_is_combined_with(is_above):
    shop, named = placed(runreel.agent, is_above)
    assert {name: use(shop()) for name, use in named.items()} == dict.fromkeys(named, 3)
    runreel.flush()
    assert sql("select count(*), count(error) from runs") == [(len(named) + is_above, 0)]


def test_a_decorated_object_keeps_its_attributes_and_passes_for_a_function():
    async def later(first, second): ...

    adder, partly = runreel.tool(Adder()), runreel.agent(functools.partial(later, 1))
    assert (adder.step, list(inspect.signature(partly).parameters)) == (1, ["second"])
    assert inspect.isfunction(adder) and inspect.iscoroutinefunction(partly)
    assert pickle.loads(pickle.dumps(adder))(2) == copy.deepcopy(adder)(2) == 3


SHIPPED = """
    import dataclasses, datetime, importlib, random, subprocess, sys, threading, time, uuid
    import runreel

    runreel.init()
    pickler = importlib.import_module(sys.argv[1])
    unrelated = threading.Lock()

    @dataclasses.dataclass
    class Ticket:
        at: object = dataclasses.field(default_factory=datetime.datetime.now)
        seconds: object = dataclasses.field(default_factory=time.time)
        id: object = dataclasses.field(default_factory=uuid.uuid4)
        luck: object = dataclasses.field(default_factory=random.random)

    @runreel.tool
    def count(number=2):
        return number and 1 + count(number - 1)

    @runreel.agent(tags={"from": "afar"})
    def handle():
        return count(), [type(each).__name__ for each in vars(Ticket()).values()]

    if __name__ == "__main__":
        shipped = importlib.import_module("shipped").handle if sys.argv[1] == "pickle" else handle
        data = pickler.dumps(shipped, **{"recurse": True} if sys.argv[1] == "dill" else {})
        load = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
        subprocess.run([sys.executable, "-c", load, sys.argv[1]], input=data, check=True)
"""


@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle", pytest.param("dill", marks=DILL)])
def test_a_scripts_agent_tool_and_dataclass_load_and_record_in_another_process(pickler):
    done = spawn(*script("shipped.py", SHIPPED), pickler)
    assert done.out == "(2, ['datetime', 'float', 'UUID', 'float'])\n", done.err
    assert sql("select agent, tags['from'] from runs") == [("handle", "afar")]
    assert sql("select name, count(*) from steps group by all") == [("count", 3)]
