"""`mermaid()` draws every edge, and a name stays text whatever is in it."""

import re

import pytest

from stepstream import END, START
from tests.engine.steps.kit import Notes, chain, returns, talkers


def lines(graph):
    return [line.strip() for line in graph.compile().mermaid().splitlines()]


def test_each_kind_of_edge_has_its_own_arrow():
    graph = talkers("a", "b", "j").add_node("g", returns(None), goes_to="b").add_edge(START, "g")
    graph.add_conditional_edges("g", lambda _: True, {True: "a", False: END})
    graph.add_edge(["a", "b"], "j", wait="live")
    assert lines(graph) == [
        "flowchart TD",
        '__start__(["start"])',
        *('a["a"]', 'b["b"]', 'j["j"]', 'g["g"]'),
        '__end__(["end"])',
        "__start__ --> g",
        "a ==>|live| j",
        "b ==>|live| j",
        "j --> __end__",
        "g -.-> b",
        'g -.->|"True"| a',
        'g -.->|"False"| __end__',
    ]


def test_a_router_without_targets_points_everywhere():
    drawn = lines(talkers("a", "b").add_conditional_edges(START, lambda _: "a"))
    assert {"__start__ -.-> a", "__start__ -.-> b", "__start__ -.-> __end__"} <= set(drawn)


def test_a_subgraph_is_a_box_whose_ids_clash_with_no_others():
    child = chain(Notes, a=returns(None)).compile()
    drawn = lines(chain(Notes, one=child, two=child, a=returns(None), one__a=returns(None)))
    assert {'subgraph one ["one"]', 'subgraph two ["two"]', "one --> two"} <= set(drawn)
    ids = [found[1] for line in drawn if (found := re.match(r"(\w+)\(?\[", line))]
    assert len(ids) == len(set(ids)) == 10


ODD_NAMES = [
    "end", "two words", 'a"] --> b["', "<script>x</script>", "a|b", "#quot;", "`code`", "%% no",
    "a;b", "{x}", "back\\slash", "日本語", "*bold*",
]  # fmt: skip


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_name_stays_text(name):
    drawn = lines(talkers(name).add_conditional_edges(START, lambda _: END, {f"{name}!": name}))
    node, label = re.fullmatch(r'(_\d+)\["(.*)"\]', drawn[2]).groups()
    [edge_label] = re.fullmatch(rf'__start__ -\.->\|"(.*)"\| {node}', drawn[4]).groups()
    for written, meant in ((label, name), (edge_label, f"{name}!")):
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), written) == meant
        assert not set(re.sub(r"#\d+;", "", written)) & set('"<>|#`%;{}[]\\*')


@pytest.mark.parametrize(
    ("name", "markup"),
    [("__init__", "__"), ("- x", '"- '), ("fa:fa-user", "fa:"), ("direction TB", "direction ")],
)
def test_a_name_is_not_taken_for_markdown_an_icon_or_a_statement(name, markup):
    assert markup not in lines(talkers(name).add_edge(START, name))[2]


def test_a_deferred_node_or_subgraph_says_so():
    graph = talkers("a").add_node("last", returns(None), defer=True).add_edge(START, "a")
    graph.add_node("box", chain(Notes, b=returns(None)).compile(), defer=True)
    drawn = lines(graph.add_edge("a", "last").add_edge("a", "box"))
    assert {'a["a"]', 'last["last (deferred)"]', 'subgraph box ["box (deferred)"]'} <= set(drawn)
