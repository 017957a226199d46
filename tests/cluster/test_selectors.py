from hypothesis import given, settings
from hypothesis import strategies as st

from nodescaler.cluster.indexes import SelectorIndex
from nodescaler.cluster.selectors import PodSelector, matches, read_node_terms, read_selector
from nodescaler.scheduling.node_affinity import matching_any
from tests.support.objects import node
from tests.support.records import loaded

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
keys, values = st.sampled_from("abc"), st.sampled_from(["", "x", "1", "2", "1_0"])
labels = st.dictionaries(keys, values)


def expressions(operators, keys=keys, values=values):
    parts = {"key": keys, "operator": st.sampled_from(operators), "values": st.lists(values, max_size=2)}
    return st.lists(st.fixed_dictionaries(parts), max_size=3)


PLAIN = ["In", "NotIn", "Exists", "DoesNotExist"]
selectors = st.fixed_dictionaries({}, optional={"matchLabels": labels, "matchExpressions": expressions(PLAIN)})


@seeded
@given(selectors, labels)
def test_a_selector_matches_when_all_its_parts_do(source, labels):
    def holds(key, operator, values):
        positive = key in labels and (operator in ("Exists", "DoesNotExist") or labels[key] in values)
        return positive == (operator in ("In", "Exists"))

    are_equal = source.get("matchLabels", {}).items() <= labels.items()
    expected = are_equal and all(holds(**each) for each in source.get("matchExpressions", ()))
    assert matches(read_selector(source), labels) == expected


@seeded
@given(st.lists(selectors, max_size=4), labels)
def test_an_index_finds_each_selector_that_matches_once(sources, labels):
    index, read = SelectorIndex(), [read_selector(source) for source in sources]
    for number, selector in enumerate(read):
        index.add(PodSelector(selector, frozenset()), number)
    found = sorted(number for number in index.candidates(labels, "default") if matches(read[number], labels))
    assert found == [number for number, selector in enumerate(read) if matches(selector, labels)]


@seeded
@given(
    st.lists(expressions([*PLAIN, "Gt", "Lt", "Near"], keys | st.text(), values | st.text()), max_size=3),
    st.lists(labels, max_size=3),
)
def test_any_node_terms_are_read_and_match_all_nodes_as_they_match_each(sources, label_sets):
    terms = read_node_terms({"matchExpressions": each} for each in sources)
    snapshot = loaded(*(node(f"n{number}", labels=each) for number, each in enumerate(label_sets))).live
    expected = [any(matches(term.labels, each.labels) for term in terms) for each in snapshot.each_node()]
    assert matching_any(snapshot, terms)[: len(label_sets)].tolist() == expected


def test_a_null_selector_matches_nothing_and_an_empty_one_everything():
    assert (matches(read_selector(None), {}), matches(read_selector({}), {"a": "b"})) == (False, True)


def test_empty_and_malformed_node_terms_are_left_out():
    faulty = [("Gt", ["-1"]), ("Gt", ["1_0"]), ("Gt", ["1", "2"]), ("Lt", ["9" * 19]), ("In", []), ("Exists", ["x"])]
    terms = [
        {"matchExpressions": [{"key": "a", "operator": operator, "values": values}]} for operator, values in faulty
    ]
    assert read_node_terms([{}, *terms]) == ()
