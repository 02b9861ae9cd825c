import pytest

from interlock.contracts.step_ref import Parent, StepRef, generated_id, parents_in


@pytest.mark.parametrize(
    ("name", "ref"),
    [
        ("pay", StepRef("pay")),
        ("pay~undo", StepRef("pay", is_undo=True)),
        ("payouts[17].while-1[0].pay~undo", StepRef("pay", (Parent("payouts", 17), Parent("while-1", 0)), True)),
        ("match.pay", StepRef("match").child("pay")),
        ("a[1].b[2].c", StepRef("a").child("b", 1).child("c", 2)),
    ],
)
def test_a_stored_name_and_its_reference_give_each_other(name, ref):
    assert (StepRef.parse(name), ref.name) == (ref, name)


def test_an_undo_and_its_effect_name_each_other():
    effect = StepRef.parse("each[0].pay")
    assert (effect.undo.name, effect.undo.original) == ("each[0].pay~undo", effect)


def test_an_items_thread_holds_its_steps_parents():
    fan_out = StepRef.parse("outer[3].inner")
    assert (fan_out.item(4), parents_in("")) == ("outer[3].inner[4]", ())
    assert parents_in(fan_out.item(4)) == fan_out.child("pay", 4).parents


def test_only_the_steps_own_id_says_whether_it_is_generated():
    assert [StepRef.parse(name).is_generated for name in (generated_id("wait", 1), "while-1[0].pay")] == [True, False]
