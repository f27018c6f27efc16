import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from allocator.targets.packing import entry_from_json, entry_of, pack

texts = st.text('a%b",\\\n\r\x00\x0b\x1c\x85\u2028é😀 ', max_size=4)
label_sets = st.builds(
    lambda labels, address: labels | {"__address__": address}, st.dictionaries(texts, texts), texts
)


@given(label_sets)
@example({"%b": "%s", "": "", "__address__": ""})
def test_an_entry_stands_for_its_json_whatever_its_labels_hold(labels):
    entry = entry_of(labels)
    group = {"targets": [labels["__address__"]], "labels": labels}
    assert entry.json() == msgspec.json.encode(group, order="sorted")
    assert entry.size == len(entry.json())
    assert entry.labels() == labels
    assert entry.select(("absent", *labels)) == ("", *labels.values())
    assert all(entry.may_hold(value[1:]) for value in labels.values())
    assert not entry.may_hold("absent")
    assert (
        len({entry, entry_from_json(entry.json()), entry_of(dict(reversed(labels.items())))}) == 1
    )


@given(st.dictionaries(texts, texts))
@example({})
def test_final_labels_give_the_json_that_a_targets_id_is_a_hash_of(labels):
    packed = pack(labels)
    assert packed.json() == msgspec.json.encode(labels, order="sorted")
    assert (packed.size, packed.labels()) == (len(packed.json()), labels)


def test_equal_values_under_other_names_are_another_entry():
    assert entry_of({"__address__": "a", "b": "1"}) != entry_of({"__address__": "a", "c": "1"})
