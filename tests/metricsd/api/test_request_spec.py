"""The attributes that are read from Nova's RequestSpec, in the form that Cortex's callers send."""

import pytest

from steelyard.attributes import of_request_spec


def versioned(**fields):
    return {"nova_object.name": "Any", "nova_object.data": fields}


@pytest.mark.parametrize(
    ("flavor", "is_bfv", "expected"),
    [
        ({"root_gb": 40, "ephemeral_gb": 10}, False, "50"),
        ({"root_gb": 40, "ephemeral_gb": 10}, True, "10"),
        ({"root_gb": 40, "ephemeral_gb": 0}, True, "0"),
        ({"root_gb": 40, "ephemeral_gb": None}, False, "40"),
        ({}, False, None),
    ],
)
def test_disk_gb_is_what_the_host_must_hold(flavor, is_bfv, expected):
    found = of_request_spec(versioned(flavor=versioned(**flavor), is_bfv=is_bfv))
    assert found.get("disk_gb") == expected


def test_the_image_and_the_zone_are_read():
    spec = versioned(image=versioned(name="debian", id="1f2e"), availability_zone="east")
    assert of_request_spec(spec) == {
        "operation": "create",
        "image": "debian",
        "image_id": "1f2e",
        "availability_zone": "east",
    }


def test_an_image_with_no_name_and_a_zone_that_was_not_asked_for_are_missing():
    spec = versioned(image=versioned(id="1f2e"), availability_zone=None)
    assert of_request_spec(spec) == {"operation": "create", "image_id": "1f2e"}
