from benchmarks.changes import ends_of_spans, topic_score


def test_the_topic_score_counts_rare_stems_and_shares_ties():
    sentences = {"a": "A man is bowling.", "b": "The man surfs a large wave.", "c": "A man cooks."}
    captions = [("a", "man bowling"), ("b", "bowlin"), ("c", "a man"), ("b", "surfs")]
    assert round(topic_score(captions, sentences), 2) == round(100 * (1 + 0 + 1 / 3 + 1) / 4, 2)


def test_near_ends_of_spans_are_one_boundary():
    assert ends_of_spans([(0, 5), (5.5, 12), (3, 19.5)], duration=20, apart=1) == [3, 5, 12]
