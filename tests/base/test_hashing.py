from tfrecipes import digest_key


def test_a_key_keeps_the_name_under_which_release_0_3_0_cached_its_blocks():
    assert digest_key("s3://bucket/ü", 7, None) == "36778f26a2dc1d8a52dde7a4f9eeb07d"


def test_text_that_is_not_valid_unicode_is_a_key_too():
    assert digest_key("\ud800") != digest_key("\\ud800")
