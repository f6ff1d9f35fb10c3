import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.ensemble.merging import merge_ensembles


@pytest.mark.parametrize("linear", [(False, False), (False, True), (True, True)])
def test_merged_scores_are_the_weighted_sum_of_member_scores(factory, linear):
    members = [factory.create_model(seed, linear=flag, stats=True) for seed, flag in enumerate(linear)]
    merged = ag.Model(merge_ensembles([member.ensemble for member in members], [0.3, 0.7]))
    frame = factory.create_frame(500)
    expected = 0.3 * members[0].predict(frame) + 0.7 * members[1].predict(frame)
    assert_allclose(ag.load(merged.to_bytes()).predict(frame), expected, atol=1e-12)
    assert_array_equal(
        merged.ensemble.round_offsets, sum(member.ensemble.round_offsets for member in members)
    )


def test_tree_slice_has_the_nodes_of_those_trees(factory):
    model = factory.create_model(linear=True, stats=True)
    sliced = model.replace(forest=model.forest.slice_trees(3, 9), round_offsets=[0, 6])
    expected = model.nodes().filter(model.nodes()["tree"].is_between(3, 8))
    assert sliced.nodes().drop("tree").equals(expected.drop("tree"))
    assert_array_equal(sliced.nodes()["tree"] + 3, expected["tree"])
