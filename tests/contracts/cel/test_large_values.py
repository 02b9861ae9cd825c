"""A large value is converted for CEL a few times at most, and every result is what a fresh conversion gives."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cel_expr_python import cel

from interlock.contracts.cel import by_value, membership
from interlock.contracts.cel.expressions import ExpressionError, evaluate
from interlock.contracts.sized_cache import SizedCache
from tests.support.conversions import Conversions


def table(rows=200):
    return {
        "limit": 5,
        "price": "1.50",
        "nothing": None,
        "rows": [{"a": n, "text": "x" * 20} for n in range(rows)],
        "by": {f"k{n}": n for n in range(rows)},
        "ids": [f"k{n}" for n in range(rows)],
        "numbers": list(range(rows)),
        "mixed": [1.5, None, [1], True],
    }


def outcome(source, scope):
    try:
        return repr(evaluate(source, scope))
    except ExpressionError as error:
        return error.message


READS = [
    "x.limit + item.n",
    "x.rows[item.n].a",
    "x.rows[loop.index]",
    "size(x.rows) > item.n",
    "x.by[item.id]",
    "item.id in x.by",
    "item.id in x.ids && item.n in x.numbers",
    "has(x.limit) ? item.n : x.nothing",
    "x.?absent.orValue(item.id.substring(1))",
    "x.rows.exists(item, item.a == 3) && item.n > 2 // a comment",
    "x.by[item.id + 'absent']",
    "timestamp('2026-01-01') > timestamp(item.n + x.limit)",
    by_value.by_value("x.price < '10.0'", {"x": {"properties": {"price": {"type": "string", "format": "decimal"}}}}),
]
ODD = [
    "item",
    "[item, x.nothing]",
    "item == x.nothing",
    "item + x.limit",
    "x.rows[item]",
    "x.by[item]",
    "x.?by[?item]",
    "sum([item, x.limit])",
    "merge(item, {'a': x.limit})",
    "absent + x.limit",
    "absent || x.limit == 5",
    "x.limit / 0",
    "item in x.ids",
    "item in x.numbers",
    "item in x.mixed",
    "item in x.limit",
    "item in x.absent",
    "1u in x.numbers && !(b'k1' in x.ids)",
    "!(item in x.ids) || absent",
    "item in x.ids + [item]",
    "item in x.ids[0]",
    "'item in x.ids ' + string(item in x.ids)",
    "[{'ids': [item]}].exists(x, item in x.ids) && x.limit == 5",
    "lists.range(200).all(a, [item, 1].exists(b, b in x.ids))",
    "lists.range(9999).all(a, x.limit > 0) && item == item",
    "lists.range(10000).all(a, x.limit > 0) && item == item",
    "x.rows.all(a, x.rows.all(b, item == item))",
    "cel.bind(a, x.limit, a)",
    "_variable_('item') == x.limit",
    ".item == x.limit",
    "type(x.rows) == list",
    "math.greatest(x.limit, 2)",
    "Absent{a: x.limit}",
    *("(" * depth + "[x.limit, item]" + ")" * depth for depth in (28, 29, 30, 31, 32)),
    *(" + ".join(["x.limit"] * length) + " == item" for length in (28, 29, 30, 31, 32)),
]
ITEMS = [1, 1.0, 1.5, -1, True, None, "k1", "absent", "", [1], {"a": 1}, 2**53 - 1]


@pytest.mark.parametrize("source", READS)
def test_the_conversions_do_not_grow_with_the_evaluations(source, monkeypatch):
    x = table()
    scopes = [{"x": x, "item": {"n": n, "id": f"k{n}"}, "loop": {"index": n}} for n in range(40)]
    expected = [outcome(source, copy.deepcopy(scope)) for scope in scopes]
    conversions = Conversions(monkeypatch)
    assert [outcome(source, scope) for scope in scopes] == expected
    assert len(conversions.sizes) == 2


@pytest.mark.parametrize("source", ODD)
@pytest.mark.parametrize("more", [{}, {"list": 1, "math": 2}], ids=["plain", "with built-in names"])
def test_results_and_errors_are_those_of_a_fresh_conversion(source, more):
    x = table()
    scopes = [{"x": x, "item": item, **more} for item in [0, *ITEMS]]
    assert [outcome(source, each) for each in scopes] == [outcome(source, copy.deepcopy(each)) for each in scopes]


def test_an_items_own_large_value_does_not_have_the_common_ones_converted_again(monkeypatch):
    x, y, conversions = table(2000), table(500), Conversions(monkeypatch)
    for n in range(50):
        item = {"n": n, "text": "x" * 3000}
        assert [evaluate("x.limit + y.limit + item.n", {"x": x, "y": y, "item": item}) for _ in range(4)] == [
            n + 10
        ] * 4
    assert len([size for size in conversions.sizes if size > 10_000]) < 12


def test_a_search_of_a_list_does_not_scan_it(monkeypatch):
    monkeypatch.setattr(membership, "index_of", lambda path, variables: {"only in the index": True})
    scope = {"x": table(), "item": "only in the index"}
    assert [evaluate("item in x.ids", scope) for _ in range(3)] == [False, True, True]


def test_an_activation_is_dropped_before_its_memory_grows_far(monkeypatch):
    scope, conversions = {"x": table(), "item": None}, Conversions(monkeypatch, ticking=True)
    arenas = cel._InternalArena._get_instance_count()
    assert [evaluate("size(x.rows + [item])", scope) for _ in range(91)] == [201] * 91
    assert (len(conversions.sizes), cel._InternalArena._get_instance_count()) == (11, arenas)


def test_a_fetched_variable_is_not_kept():
    x, item = table(), {"n": 1}
    references = sys.getrefcount(item)
    assert [evaluate("x.limit + item.n", {"x": x, "item": item}) for _ in range(20)] == [6] * 20
    assert sys.getrefcount(item) == references


def test_a_result_may_be_changed_without_harm():
    scope = {"x": table()}
    for _ in range(3):
        evaluate("x.rows", scope).clear()
    assert evaluate("x.rows", scope) == table()["rows"]


def test_threads_do_not_see_each_others_variables():
    x = table()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: evaluate("x.limit + item", {"x": x, "item": n}), range(2000)))
    assert found == list(range(5, 2005))


def test_the_cache_is_bounded_by_size_and_keeps_an_outsize_value_that_is_in_use():
    cache = SizedCache(100)
    cache.put("outsize", "kept", 1000)
    for number in range(1, 21):
        cache.put(number, number, 10)
        assert cache.get("outsize") == "kept"
    assert [number for number in range(1, 21) if cache.get(number)] == list(range(14, 21))
