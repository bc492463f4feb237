"""The rules that need no connection."""

import pytest
from tfrecipes_urls import Urls
from tfrecipes_urls.addresses import is_allowed, parse_networks
from tfrecipes_urls.client import opt_out

from tfrecipes import ConfigError

NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1 224.0.0.1
    255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_refused(address):
    assert not is_allowed(address)


@pytest.mark.parametrize("address", ["93.1.2.3", "2a00::5", "::ffff:93.1.2.3", "64:ff9b::93.1.2.3"])
def test_a_public_address_is_allowed(address):
    assert is_allowed(address)


def test_allow_opens_only_its_networks():
    networks = parse_networks(["10.0.0.0/8", "::1"])
    addresses = ["10.9.9.9", "::ffff:10.9.9.9", "::1", "127.0.0.1", "192.168.0.1"]
    assert [is_allowed(a, networks) for a in addresses] == [True, True, True, False, False]


@pytest.mark.parametrize(
    "settings", [{"allow": ("intranet",)}, {"timeout": 0}, {"retries": -1}, {"min_success": 5}]
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Urls(**settings)


@pytest.mark.parametrize(
    ("headers", "directive"),
    [
        (["nofollow, NoAI"], "noai"),
        (["max-image-preview: large, noindex"], "noindex"),
        (["max-image-preview: none"], None),
        (["otherbot: nofollow, noindex"], None),
        (["otherbot: noindex", "tfrecipes: noimageai"], "noimageai"),
    ],
)
def test_an_opt_out_counts_unless_it_is_for_another_crawler(headers, directive):
    assert opt_out(headers) == directive
